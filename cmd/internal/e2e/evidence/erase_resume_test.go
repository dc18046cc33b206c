package evidence

import (
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func TestServerCompletesInterruptedErasure(t *testing.T) {
	t.Parallel()
	const mailCount = 450
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	s.Stop()
	localPart := strings.ToLower(rand.Text())
	address := mime.Address(localPart + "@client.example")
	l, err := ledger.Open(s.DataDirectory, ledger.Options{})
	testenv.RequireNoError(t, err)
	services, err := core.NewServices(l, gate.Options{}, nil)
	testenv.RequireNoError(t, err)
	batch := make([]inbound.Report, mailCount)
	for index := range batch {
		batch[index] = inbound.Report{Caller: egress.Caller{Agent: "default"}, Raw: fmt.Appendf(nil, "From: %s\r\n\r\nMail %d\r\n", address, index)}
	}
	_, err = services.Inbound.ApplyBatch(batch)
	testenv.RequireNoError(t, err)
	// Goexit ends Erase after its first batch with no error handling, as a crash does.
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = services.Retention.EraseContent(t.Context(), retention.ErasureRequest{Address: address}, func(retention.ErasureResult) error {
			runtime.Goexit()
			return errors.ErrUnsupported
		})
	}()
	<-exited
	testenv.RequireNoError(t, l.Close())

	s.Start()
	testenv.WaitUntil(t, "the address is in no file", func() bool { return !directoryContainsText(t, s.DataDirectory, localPart) })
	if erasedCount := len(s.ListRecords("--type", "CONTENT_ERASED")); erasedCount != mailCount {
		t.Errorf("%d mails were erased, expected %d", erasedCount, mailCount)
	}
	s.RunCommand("verify").RequireSuccess()
}
