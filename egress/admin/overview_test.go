package admin

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func TestOverviewDropsErasedDestinations(t *testing.T) {
	const recipient = "sam@stranger.example"
	for name, eraseMail := range map[string]func(*core.Services) error{
		"request": func(services *core.Services) error {
			return services.Retention.EraseContent(t.Context(), retention.ErasureRequest{Address: recipient}, func(retention.ErasureResult) error { return nil })
		},
		"retention": func(services *core.Services) error {
			time.Sleep(5 * time.Millisecond) // Ids have a resolution of one millisecond.
			return services.Retention.ExpireContent(t.Context(), retention.Periods{Mail: time.Nanosecond})
		},
	} {
		t.Run(name, func(t *testing.T) {
			requireNoError := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			l, err := ledger.Open(t.TempDir(), ledger.Options{CreateIfMissing: true})
			requireNoError(err)
			defer l.Close()
			services, err := core.NewServices(l, gate.Options{}, nil)
			requireNoError(err)
			caller := egress.Caller{Agent: "support"}
			receipt, err := services.Gate.SubmitMail(t.Context(), gate.Submission{
				Caller: caller, Envelope: mime.Envelope{From: "agent@corp.example", To: []mime.Address{recipient}},
				Body: strings.NewReader("From: agent@corp.example\r\nTo: " + recipient + "\r\n\r\nHello\r\n"),
			})
			_, withdrawErr := services.Approvals.WithdrawMessage(t.Context(), caller, receipt.ID)
			requireNoError(errors.Join(err, withdrawErr))
			service := &LocalService{Backend: NewBackend(services)}
			checkDestinationCount := func(expected int) {
				t.Helper()
				for {
					overview, err := GetOverview.Call(t.Context(), service, 1)
					requireNoError(err)
					if overview.PendingRecordCount > 0 {
						continue
					}
					if len(overview.Destinations) != expected || overview.Total.Held != 1 {
						t.Errorf("got %v and %+v, expected %d destinations and 1 held mail", overview.Destinations, overview.Total, expected)
					}
					return
				}
			}
			checkDestinationCount(1)
			requireNoError(eraseMail(services))
			checkDestinationCount(0)
		})
	}
}
