package evidence

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestEraseMessageRemovesCopiesInModelContext(t *testing.T) {
	t.Parallel()
	p := testenv.StartServerWithMockModel(t, testenv.DefaultPolicy, testenv.EchoSendToolCall)
	const sharedText = "Hello, your test results have arrived and the reference is "
	erasedMarker, keptMarker, inboundMarker := rand.Text(), rand.Text(), rand.Text()
	writeAndSend := func(body string) string {
		c := p.NewConversation()
		c.SendUserMessage("SEND " + testenv.BuildSendArguments(testenv.InternalRecipient, "Results", body))
		id := p.SendMailAndWait("Results", body)
		c.SendToolResult("sent")
		return id
	}
	erasedID, keptID := writeAndSend(sharedText+erasedMarker), writeAndSend(sharedText+keptMarker)
	similarID := p.SendMailAndWait("Results", sharedText+erasedMarker[:5])

	inboundText := "Please keep my diagnosis private, it is " + inboundMarker
	inboundID := testenv.IDPattern.FindString(p.CallAPIExpectingStatus(http.StatusCreated, http.MethodPost, "/v1/inbound", fmt.Sprintf(`{"from":%q,"text":%q}`, testenv.CustomerAddress, inboundText)))
	p.NewConversation().SendUserMessage("Mail from " + testenv.CustomerAddress + ": " + inboundText)

	p.RunCommand("erase", "--message", erasedID).RequireSuccess()
	p.RunCommand("erase", "--message", inboundID).RequireSuccess()
	if output := p.RunCommand("why", similarID, "--json").RequireSuccess(); strings.Contains(output, erasedMarker) {
		t.Errorf("why prints the erased text: %s", output)
	}
	for _, marker := range []string{erasedMarker, inboundMarker} {
		if directoryContainsText(t, p.DataDirectory, marker) {
			t.Errorf("erased text %s is on the disk", marker)
		}
	}
	if p.GetProvenanceReport(keptID).Correlation.Cause == nil {
		t.Error("the model call of another message was erased")
	}
	p.RunCommand("verify").RequireSuccess()
}
