package cli

// rootCommand is the Kong grammar. Each command parses its flags, makes one call and prints the result.
type rootCommand struct {
	Demo     demoCommand     `cmd:"" group:"Run" help:"Show Outseal at work, with no config or network."`
	Serve    serveCommand    `cmd:"" group:"Run" help:"Run the relay and proxy."`
	Token    tokenCommand    `cmd:"" group:"Run" help:"Make a token for an agent or an integration."`
	CA       caCommand       `cmd:"" group:"Run" name:"ca" help:"Print the certificate that agents must trust, as PEM."`
	Env      envCommand      `cmd:"" group:"Run" help:"Print the variables that make an agent use the proxy and trust its CA."`
	Wrap     runCommand      `cmd:"" group:"Run" name:"run" help:"Run an agent through Outseal, and record the run from outside."`
	Init     initCommand     `cmd:"" group:"Run" help:"Set Outseal up for a mailbox or a sending service."`
	Doctor   doctorCommand   `cmd:"" group:"Run" help:"Check the settings, logins, certificates, disk and keys."`
	Sendmail sendmailCommand `cmd:"" group:"Run" passthrough:"" help:"Submit the mail on standard input, as sendmail does."`

	Holds     holdsCommand[dataFlags]    `cmd:"" group:"Review" help:"List mail that waits for approval."`
	Messages  messagesCommand            `cmd:"" group:"Review" help:"List the latest mail in any state."`
	Show      showCommand[dataFlags]     `cmd:"" group:"Review" help:"Show a message whole, with why it was held and what became of it."`
	Approve   approveCommand[dataFlags]  `cmd:"" group:"Review" help:"Release a held message." set:"trust_scope=agent write to this recipient from now on"`
	Deny      denyCommand[dataFlags]     `cmd:"" group:"Review" help:"Refuse a held message for good."`
	Withdraw  withdrawCommand[dataFlags] `cmd:"" group:"Review" help:"Take back a held or queued message."`
	Resend    resendCommand[dataFlags]   `cmd:"" group:"Review" help:"Send a failed or unknown message again. It may then arrive twice."`
	Close     closeCommand[dataFlags]    `cmd:"" group:"Review" help:"Leave a failed or unknown message as it is."`
	Pause     pauseCommand               `cmd:"" group:"Review" help:"Hold all mail of one agent or of all, queued mail included."`
	Resume    resumeCommand              `cmd:"" group:"Review" help:"End a pause, and send what only the pause held."`
	Trust     trustCommands[dataFlags]   `cmd:"" group:"Review" help:"List or revoke the recipients that reviewers have trusted."`
	Authorize authorizeCommand           `cmd:"" group:"Review" help:"Register a message's bytes and envelope before the agent sends it."`
	Login     loginCommand               `cmd:"" group:"Review" help:"Print a link that signs a person in to the console once."`

	Check  checkCommand   `cmd:"" group:"Policy" help:"Explain the verdict on a mail file. Needs no server."`
	Policy policyCommands `cmd:"" group:"Policy" help:"Test a policy, or try it on past mail."`

	Log        logCommand              `cmd:"" group:"Evidence" help:"Print the ledger's records."`
	Verify     verifyCommand           `cmd:"" group:"Evidence" help:"Check a ledger, an export or a proof."`
	Export     exportCommand           `cmd:"" group:"Evidence" help:"Print every record as stored, one per line."`
	Checkpoint checkpointCommand       `cmd:"" group:"Evidence" help:"Print a signed checkpoint of the ledger."`
	Key        keyCommand              `cmd:"" group:"Evidence" help:"Print the public key that verifies checkpoints."`
	Find       findCommand             `cmd:"" group:"Evidence" help:"Find messages by a delivered copy, recipient, agent, rule, time and more."`
	Prove      proveCommand[dataFlags] `cmd:"" group:"Evidence" help:"Write one message's evidence to a file that anyone can check offline."`

	Why    whyCommand[dataFlags] `cmd:"" group:"Investigate" help:"Walk back from a message to the tool call, the prompt and the mail that caused it."`
	Replay replayCommand         `cmd:"" group:"Investigate" help:"Ask a model the same again, and compare its tool calls. Runs no tools."`
	Runs   runsCommand           `cmd:"" group:"Investigate" help:"List runs, and flag intent with no effect and effect with no intent."`

	Erase     eraseCommand[dataFlags] `cmd:"" group:"Data" help:"Erase a message, or all content that names an address, from the disk."`
	LegalHold legalHoldCommands       `cmd:"" group:"Data" help:"Keep content from retention and erasure."`
	Backup    backupCommand           `cmd:"" group:"Data" help:"Write the data directory to a file, also while it is served."`
	Restore   restoreCommand          `cmd:"" group:"Data" help:"Make a data directory from a backup."`
	RotateKey rotateKeyCommand        `cmd:"" group:"Data" help:"Replace the key that signs checkpoints."`

	Inject     injectCommand     `cmd:"" group:"Deploy" help:"Print a Kubernetes manifest with the Outseal sidecar added."`
	Netinit    netinitCommand    `cmd:"" group:"Deploy" help:"Make Outseal the only way out of this network namespace."`
	Completion completionCommand `cmd:"" group:"Deploy" help:"Print a completion script for bash, zsh or fish."`
	Complete   completeCommand   `cmd:"" hidden:"" name:"__complete" passthrough:""`
	hubCommands

	Version versionCommand `cmd:"" help:"Print the version."`
}
