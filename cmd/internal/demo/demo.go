// Package demo runs the real server against mock upstreams on loopback, and simulates an agent and a reviewer through its
// real listeners.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
)

const policyText = `internal_domains: [corp.example]
trusted_recipients: [dana@customer.example]
`

// Options configures the demo.
type Options struct {
	// ExitAfterScenarios stops the server after the scenarios.
	ExitAfterScenarios bool
	// DataDirectory is a data directory that is preserved on exit. If empty, a temporary directory is used.
	DataDirectory string
}

// demo is the state shared by the scenarios.
type demo struct {
	output           io.Writer
	config           *config.Config
	server           *app.App
	controlClient    control.Client
	deliveredMail    chan mockserver.Mail
	providerRequests chan []byte
	scenarioCount    int
}

// Run runs the scenarios and prints their steps to out.
func Run(ctx context.Context, out io.Writer, opts Options) (err error) {
	tempDir, err := os.MkdirTemp("", "outseal-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempDir)
	d := &demo{output: out, deliveredMail: make(chan mockserver.Mail, 64)}
	sink, err := mockserver.StartSMTP("127.0.0.1:0", mockserver.SMTPHooks{OnMail: func(m mockserver.Mail) error {
		select {
		case d.deliveredMail <- m:
		default:
		}
		return nil
	}})
	if err != nil {
		return err
	}
	defer sink.Close()
	if err := d.initConfig(tempDir, sink.URL(), opts); err != nil {
		return err
	}
	provider, err := d.startMockProvider(tempDir)
	if err != nil {
		return err
	}
	defer provider.Close()
	if d.server, err = app.Start(ctx, d.config, slog.New(slog.DiscardHandler)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.server.Stop()) }()

	d.printLinef("Outseal is running with stand-in upstreams. Nothing leaves this machine.")
	for _, runScenario := range []func(context.Context) error{
		d.runRoutineMailScenario,
		d.runHeldMailScenario,
		d.runAPIMailScenario,
		d.runPromptInjectionScenario,
		d.runAlteredMailScenario,
		d.verifyLedger,
	} {
		if err := runScenario(ctx); err != nil {
			return err
		}
	}
	if !opts.ExitAfterScenarios {
		if err := d.seedConsoleQueue(ctx); err != nil {
			return err
		}
		d.serveUntilCanceled(ctx)
	}
	return nil
}

func (d *demo) initConfig(tempDir, upstream string, opts Options) error {
	c := config.Default()
	c.Data = config.Path(opts.DataDirectory)
	if c.Data == "" {
		c.Data = config.Path(filepath.Join(tempDir, "data"))
	} else if entries, _ := os.ReadDir(opts.DataDirectory); len(entries) > 0 {
		// The directory's queued mail would be delivered to the mock, and demo records would be added to its ledger.
		return fmt.Errorf("%s is not empty; the demo needs an empty directory", opts.DataDirectory)
	}
	c.Policy, c.UpstreamURL, c.ReserveMB = config.Path(filepath.Join(tempDir, "policy.yaml")), upstream, 1
	for _, address := range []*string{&c.SMTP, &c.HTTP, &c.API, &c.ConsoleAddr} {
		if opts.ExitAfterScenarios || !isAddressAvailable(*address) {
			*address = "127.0.0.1:0"
		}
	}
	d.config, d.controlClient = c, control.Client{Dir: string(c.Data)}
	return os.WriteFile(string(c.Policy), []byte(policyText), 0o600)
}

func isAddressAvailable(address string) bool {
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}

func (d *demo) printLinef(format string, args ...any) {
	fmt.Fprint(d.output, terminal.EscapeBlock("", fmt.Sprintf(format, args...)))
}

func (d *demo) printHeading(title string) {
	d.scenarioCount++
	d.printLinef("\n%d. %s", d.scenarioCount, title)
}

func (d *demo) printStepf(actor, format string, args ...any) {
	d.printLinef("   %-9s %s", actor, fmt.Sprintf(format, args...))
}

func (d *demo) verifyLedger(ctx context.Context) error {
	d.printHeading("Every step was written to the ledger before it took effect.")
	signed, err := admin.GetCheckpoint.Call(ctx, d.controlClient, admin.None{})
	if err != nil {
		return err
	}
	result, err := admin.VerifyLedger.Call(ctx, d.controlClient, [][]byte{signed})
	if err != nil {
		return err
	}
	if !result.OK {
		return errors.New(result.FailureReason)
	}
	d.printStepf("verify", "ok: %d records linked, %d confirmed by a signed checkpoint", result.RecordCount, result.CheckpointedCount)
	return nil
}

func (d *demo) serveUntilCanceled(ctx context.Context) {
	d.printLinef(`
Your turn. Send mail to %s with any client and any login. Mail to
@corp.example passes; mail to strangers is held. In another terminal:

   export OUTSEAL_DATA=%s
   outseal holds
   outseal show ID
   outseal why ID
   outseal approve ID
   outseal log

Ctrl-C stops the demo.`, d.server.Addr("smtp"), d.controlClient.Dir)
	for {
		select {
		case m := <-d.deliveredMail:
			d.printStepf("upstream", "received %d bytes for %v", len(m.Data), m.To)
		case body := <-d.providerRequests:
			d.printStepf("provider", "received %d bytes", len(body))
		case <-ctx.Done():
			return
		}
	}
}
