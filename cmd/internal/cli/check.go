package cli

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/detect"
)

type checkCommand struct {
	File   string   `arg:"" help:"A mail as mail programs save it, or - for standard input."`
	Policy string   `placeholder:"FILE" help:"Policy file. Without one the built-in rules apply."`
	From   string   `placeholder:"ADDR" help:"The envelope's sender (default: the From header)."`
	To     []string `placeholder:"ADDR" help:"An envelope recipient (default: the To, Cc and Bcc headers)."`
	Agent  string   `default:"default" placeholder:"NAME" help:"Judge it as this agent's mail."`
	jsonFlag
}

// checkResult is the output of check. Secrets are masked, because it is often copied to logs and tickets.
type checkResult struct {
	Verdict       policy.Action       `json:"verdict"`
	Rules         []string            `json:"rules"`
	ObservedRules []string            `json:"observed_rules,omitempty"`
	Findings      []policy.RuleMatch  `json:"findings,omitempty"`
	To            []mime.Address      `json:"to"`
	Subject       string              `json:"subject"`
	Text          string              `json:"text"`
	HiddenText    string              `json:"hidden_text,omitempty"`
	Attachments   []mime.Attachment   `json:"attachments,omitempty"`
	Unreadable    []mime.ParseProblem `json:"unreadable,omitempty"`
	PayloadSHA256 chain.Digest        `json:"payload_sha256"`
}

func (c *checkCommand) Run(e *commandEnv) error {
	envelope, err := authorization.ParseEnvelope(c.From, c.To)
	if err != nil {
		return usageError{err}
	}
	p, err := e.loadPolicy(c.Policy)
	if err != nil {
		return err
	}
	saved, err := e.readInput(c.File, egress.MaxMessageBytes)
	if err != nil {
		return err
	}
	mail, payload, err := mime.ReadMessageFile(saved, envelope)
	if err != nil {
		return fmt.Errorf("%s would be refused: %w", c.File, err)
	}
	mails := []mime.Mail{mail}
	verdict := p.Evaluate(policy.Facts{Agent: c.Agent, Mails: mails, Content: policy.Scan(mails)})
	result := newCheckResult(mail, verdict)
	result.PayloadSHA256 = chain.Sum(payload)
	if c.JSON {
		return terminal.WriteJSON(e.stdout, result)
	}
	return printCheckResult(e, &result, verdict)
}

func newCheckResult(mail mime.Mail, verdict policy.Verdict) checkResult {
	var shown, hidden []string
	for _, text := range mail.Message.Texts {
		switch {
		case text.Hidden:
			hidden = append(hidden, text.Content)
		case text.Kind == mime.BodyText || text.Kind == mime.AttachmentText:
			shown = append(shown, text.Content)
		}
	}
	return checkResult{
		Verdict: verdict.Action, Rules: admin.ListRuleNames(verdict, false), ObservedRules: admin.ListRuleNames(verdict, true),
		Findings: verdict.Rules, To: append([]mime.Address{}, mail.Envelope.To...), Subject: detect.Mask(mail.Message.Subject),
		Text: detect.Mask(strings.Join(shown, "\n")), HiddenText: detect.Mask(strings.Join(hidden, "\n")),
		Attachments: mail.Message.Attachments, Unreadable: mail.Message.Unreadable,
	}
}

func printCheckResult(e *commandEnv, result *checkResult, verdict policy.Verdict) error {
	w := bufio.NewWriter(e.stdout)
	fmt.Fprintf(w, "Verdict  %s\nTo       %s\nSubject  %s\n", result.Verdict, terminal.EscapeLine(joinStrings(result.To)), terminal.EscapeLine(result.Subject))
	printVerdict(w, verdict)
	fmt.Fprint(w, "\nText\n", terminal.EscapeBlock(quotePrefix, result.Text))
	if strings.TrimSpace(result.HiddenText) != "" {
		fmt.Fprint(w, "\nHidden from the recipient\n", terminal.EscapeBlock(quotePrefix, result.HiddenText))
	}
	printAttachments(w, result.Attachments, result.Unreadable)
	return w.Flush()
}
