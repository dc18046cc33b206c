package cli

import (
	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
)

type hubCommands struct {
	Hub struct {
		Serve  hubServeCommand  `cmd:"" group:"Run" help:"Run a replica of the hub."`
		Enroll hubEnrollCommand `cmd:"" group:"Run" aliases:"enrol" help:"Print a token that sidecars join with."`
		Revoke hubRevokeCommand `cmd:"" group:"Run" help:"End a token."`
		Roster hubRosterCommand `cmd:"" group:"Run" help:"List every ledger that ever joined."`
		Retire hubRetireCommand `cmd:"" group:"Run" help:"Record that a sidecar will not be back."`
		Login  hubLoginCommand  `cmd:"" group:"Run" help:"Print a one-time link to the hub's console."`

		Holds    holdsCommand[hubFlags]    `cmd:"" group:"Review" help:"List mail that waits for approval on any sidecar."`
		Search   hubSearchCommand          `cmd:"" group:"Review" help:"Find mail by recipient, domain, Message-ID or digest."`
		Show     showCommand[hubFlags]     `cmd:"" group:"Review" help:"Show a message whole."`
		Why      whyCommand[hubFlags]      `cmd:"" group:"Review" help:"Walk back from a message to what caused it."`
		Approve  approveCommand[hubFlags]  `cmd:"" group:"Review" help:"Vote to release a held message." set:"trust_scope=agent, on that sidecar, write to this recipient"`
		Deny     denyCommand[hubFlags]     `cmd:"" group:"Review" help:"Refuse a held message for good."`
		Withdraw withdrawCommand[hubFlags] `cmd:"" group:"Review" help:"Take back a held or queued message."`
		Resend   resendCommand[hubFlags]   `cmd:"" group:"Review" help:"Send a failed or unknown message again. It may then arrive twice."`
		Close    closeCommand[hubFlags]    `cmd:"" group:"Review" help:"Leave a failed or unknown message as it is."`
		Trust    trustCommands[hubFlags]   `cmd:"" group:"Review" help:"List or revoke the recipients that reviewers have trusted."`

		Pause    hubPauseCommand        `cmd:"" group:"Control" help:"Hold the mail of one agent or of all, on every sidecar."`
		Resume   hubResumeCommand       `cmd:"" group:"Control" help:"End a pause on every sidecar."`
		Policy   hubPolicyCommands      `cmd:"" group:"Control" help:"Publish a policy to the fleet, and see each sidecar's verdict."`
		Erase    eraseCommand[hubFlags] `cmd:"" group:"Control" help:"Erase a message, or all content that names an address, on every sidecar."`
		Commands hubCommandsCommand     `cmd:"" group:"Control" help:"List what was asked of sidecars, and what became of it."`

		Log        hubLogCommand          `cmd:"" group:"Evidence" help:"Print records, with when the hub received them."`
		Verify     hubVerifyCommand       `cmd:"" group:"Evidence" help:"Check every stored ledger again."`
		Prove      proveCommand[hubFlags] `cmd:"" group:"Evidence" help:"Write one message's evidence, cosigned by the hub."`
		Export     hubExportCommand       `cmd:"" group:"Evidence" help:"Print a ledger's records as its sidecar stored them."`
		Checkpoint hubCheckpointCommand   `cmd:"" group:"Evidence" help:"Print a ledger's latest checkpoint, cosigned by the hub."`
		Key        hubKeyCommand          `cmd:"" group:"Evidence" help:"Print the hub's public key, or a ledger's."`
	} `cmd:"" group:"Run" help:"Run and use a fleet hub: one queue and one search across many sidecars."`
}

// hubFlags selects a fleet's database.
type hubFlags struct {
	config.HubDatabase `embed:""`
}

// withHub opens the hub's database, calls run and closes the database.
func (f *hubFlags) withHub(e *commandEnv, run func(*hub.Service) error) error {
	db, err := store.Open(e.ctx, f.Database, e.newLogger("text"))
	if err != nil {
		return err
	}
	defer db.Close()
	return run(hub.NewService(db))
}

func (f hubFlags) withService(e *commandEnv, run func(admin.Executor) error) error {
	return f.withHub(e, func(h *hub.Service) error { return run(h) })
}

// withLedger calls run with the hub and the ledger called name.
func (f *hubFlags) withLedger(e *commandEnv, name string, run func(*hub.Service, hub.Ledger) error) error {
	return f.withHub(e, func(h *hub.Service) error {
		l, err := h.Fleet.FindLedger(e.ctx, name)
		if err != nil {
			return err
		}
		return run(h, l)
	})
}

type hubServeCommand struct {
	config.HubServer `embed:""`
}

func (c *hubServeCommand) Run(e *commandEnv) error {
	shared, err := c.Load(e.parseContext)
	if err != nil {
		return err
	}
	if err := e.checkVariables(shared.LogFormat, shared.ListSecrets()); err != nil {
		return err
	}
	server, err := app.StartHub(e.ctx, &c.HubServer, shared, e.newLogger(shared.LogFormat))
	if err != nil {
		return err
	}
	return server.Run(e.ctx)
}
