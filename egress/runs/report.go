package runs

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// Anomaly is an unexpected finding in a RunReport.
type Anomaly string

// Anomaly values.
const (
	IntentWithoutEffect Anomaly = "intent-without-effect"
	EffectWithoutIntent Anomaly = "effect-without-intent"
	NoEffects           Anomaly = "did-nothing"
)

// RunReport compares a run's effects with its agent's events.
type RunReport struct {
	Run
	// Inputs and Outcome are nil if they were never stored or have been erased.
	Inputs         *Inputs      `json:"inputs,omitempty"`
	Outcome        *Outcome     `json:"outcome,omitempty"`
	ModelCallCount int          `json:"model_calls"`
	InboundCount   int          `json:"mail_read"`
	Effects        []SideEffect `json:"effects"`
	AgentEvents    []AgentEvent `json:"statements"`
	// UnmetIntents lists the intents without a matching effect or decline.
	UnmetIntents []uuid.UUID `json:"unmet_intents,omitempty"`
	Anomalies    []Anomaly   `json:"flags"`
}

// SideEffect is a completed or attempted effect of a run.
type SideEffect struct {
	// Kind is "mail", "approval", "request", "commit" or "other".
	Kind   string       `json:"kind"`
	ID     string       `json:"id"`
	Time   time.Time    `json:"time"`
	Source chain.Source `json:"source"`
	Target string       `json:"target,omitempty"`
	State  string       `json:"state,omitempty"`
	// IntentID is the id of the AgentEvent that declared the effect.
	IntentID uuid.UUID `json:"intent,omitzero"`

	recipients []mime.Address
	messageID  string
	toolCallID string
	// isBlocked is set for an attempt that had no effect.
	isBlocked bool
}

// Query selects runs. If ID, which may be a prefix, is set, Agent and Limit are ignored.
type Query struct {
	ID    string `json:"ID"`
	Agent string `json:"Agent"`
	Limit int    `json:"Limit"`
}

// BuildReports returns the reports of the runs that q selects, newest first. An index of effects by run would add a write to
// every message, so it scans each run's range of records.
func BuildReports(ctx context.Context, r *ledger.Reader, q Query) ([]*RunReport, error) {
	reports, err := q.selectRuns(r)
	byID := map[string]*RunReport{}
	for _, report := range reports {
		byID[report.ID.String()] = report
	}
	var scannedSeq uint64
	for _, report := range slices.Backward(reports) {
		last := report.LastSeq + trailingRecordCount
		if report.State == Running {
			last = math.MaxInt64
		}
		for _, line := range r.ScanLines(max(report.FirstSeq, scannedSeq+1), last, ledger.Ascending) {
			if owner := byID[string(chain.ExtractField(line, "run"))]; owner != nil && err == nil {
				err = owner.addRecord(r, line)
			}
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		scannedSeq = max(scannedSeq, last)
	}
	for _, report := range reports {
		report.finalizeReport(r)
	}
	return reports, err
}

// trailingRecordCount is the number of records after a run's end that are scanned for its last requests and model calls.
const trailingRecordCount = 1000

func (q Query) selectRuns(r *ledger.Reader) (reports []*RunReport, err error) {
	if q.ID != "" {
		run, err := FindByPrefix(r, q.ID)
		if err != nil {
			return nil, err
		}
		return []*RunReport{newReport(run)}, nil
	}
	for _, run := range runTable.Scan(r, nil, ledger.Descending) {
		if q.Limit > 0 && len(reports) == q.Limit {
			break
		}
		if q.Agent == "" || q.Agent == run.Agent {
			reports = append(reports, newReport(run))
		}
	}
	slices.SortFunc(reports, func(a, b *RunReport) int { return cmp.Compare(b.FirstSeq, a.FirstSeq) })
	return reports, nil
}

func newReport(run Run) *RunReport {
	return &RunReport{Run: run, Effects: []SideEffect{}, AgentEvents: []AgentEvent{}, Anomalies: []Anomaly{}}
}

func (report *RunReport) addRecord(r *ledger.Reader, line []byte) error {
	record, err := chain.ParseRecord(line)
	switch {
	case err != nil:
		return err
	case record.IsFirstOfMessage() && record.Message != uuid.Nil():
		return report.addMessage(r, &record)
	case record.Type == chain.MailReceived:
		report.InboundCount++
	case record.Type == chain.ModelCalled:
		// A model call is not a side effect.
		report.ModelCallCount++
		report.Effects = slices.DeleteFunc(report.Effects, func(d SideEffect) bool { return d.ID == record.Ref.String() })
	case record.Type == chain.RequestSending && !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, record.Method):
		report.Effects = append(report.Effects, SideEffect{Kind: "request", ID: record.ID.String(), Time: record.Time, Source: chain.SourceObserved, Target: record.Host, State: record.Method})
	case record.Type == chain.AgentReported:
		if s, found := LoadAgentEvent(r, record.ID); found {
			report.AgentEvents = append(report.AgentEvents, s)
		}
	}
	return nil
}

func (report *RunReport) addMessage(r *ledger.Reader, record *chain.Record) error {
	it, err := queue.LoadItem(r, record.Message)
	if err != nil {
		return err
	}
	effect := SideEffect{
		Kind: "mail", ID: it.ID.String(), Time: it.Received, Source: chain.SourceObserved, State: string(it.State),
		messageID: it.RFCMessageID, toolCallID: record.ToolCallID,
		isBlocked: !it.IsLive() && it.State != item.Approved && it.State != item.Executed,
	}
	if record.Type == chain.ApprovalRequested {
		effect.Kind = "approval"
	} else if envelope, err := queue.LoadEnvelope(r, &it); err == nil {
		effect.recipients = envelope.To
	}
	for _, to := range effect.recipients {
		effect.Target = strings.TrimPrefix(effect.Target+", "+string(to), ", ")
	}
	report.Effects = append(report.Effects, effect)
	return nil
}

func (report *RunReport) finalizeReport(r *ledger.Reader) {
	if inputs, err := ledger.ReadJSON[Inputs](r, report.ID, report.InputsSHA256); err == nil {
		report.Inputs = &inputs
	}
	if outcome, err := ledger.ReadJSON[Outcome](r, report.EndRecordID, report.OutcomeSHA256); err == nil {
		report.Outcome = &outcome
		for _, commit := range outcome.Commits {
			report.Effects = append(report.Effects, SideEffect{Kind: "commit", ID: commit.ID, Time: report.EndedAt, Source: report.newRecord("", report.Actor).Source, Target: commit.Subject})
		}
	}
	report.pairIntents()
	hasEnded := report.State != Running
	for flag, raised := range map[Anomaly]bool{
		IntentWithoutEffect: hasEnded && len(report.UnmetIntents) > 0,
		EffectWithoutIntent: slices.ContainsFunc(report.Effects, func(d SideEffect) bool { return d.IntentID == uuid.Nil() }),
		NoEffects:           hasEnded && len(report.Effects) == 0,
	} {
		if raised {
			report.Anomalies = append(report.Anomalies, flag)
		}
	}
	slices.Sort(report.Anomalies)
}

// pairIntents assigns each effect to the intent that declared it. Intents that identify their effect are matched first; each
// other intent gets the next unassigned effect.
func (report *RunReport) pairIntents() {
	resolved := map[uuid.UUID]bool{}
	var intents []AgentEvent
	for _, s := range report.AgentEvents {
		switch s.Kind {
		case KindIntent:
			intents = append(intents, s)
		case KindDecline:
			resolved[s.IntentID] = true
		case KindEffect:
			effect := SideEffect{Kind: "other", ID: s.ID.String(), Time: s.ReceivedAt, Source: chain.SourceReported, Target: s.Target, toolCallID: s.ToolCallID}
			if slices.ContainsFunc(intents, func(intent AgentEvent) bool { return intent.ID == s.IntentID }) {
				effect.IntentID, resolved[s.IntentID] = s.IntentID, true
			}
			report.Effects = append(report.Effects, effect)
		}
	}
	slices.SortStableFunc(report.Effects, func(a, b SideEffect) int { return a.Time.Compare(b.Time) })
	for _, unspecific := range []bool{false, true} {
		for _, intent := range intents {
			if !resolved[intent.ID] && intent.hasNoEffectSelector() == unspecific && !report.assignEffects(&intent) {
				report.UnmetIntents = append(report.UnmetIntents, intent.ID)
			}
		}
	}
}

func (e *AgentEvent) hasNoEffectSelector() bool {
	return len(e.To) == 0 && e.MessageID == "" && e.Target == ""
}

// assignEffects assigns the first matching effect to intent. An intent for several recipients gets one mail for each; one
// for a host or commits gets every such effect. A blocked attempt is assigned but does not fulfill the intent.
func (report *RunReport) assignEffects(intent *AgentEvent) (fulfilled bool) {
	remaining := max(1, len(intent.To))
	for i := range report.Effects {
		d := &report.Effects[i]
		// An intent does not match an earlier effect.
		if d.IntentID != uuid.Nil() || d.Time.Before(intent.ReceivedAt) || !intent.matchesEffect(d) {
			continue
		}
		d.IntentID = intent.ID
		if d.isBlocked {
			continue
		}
		fulfilled = true
		remaining -= max(1, len(d.recipients))
		if remaining <= 0 && (intent.Target == "" || d.Kind == "mail") {
			break
		}
	}
	return fulfilled
}

func (e *AgentEvent) matchesEffect(d *SideEffect) bool {
	switch {
	case len(e.To) > 0 && !e.HasAnyRecipient(d.recipients):
		return false
	case e.MessageID != "":
		return e.MessageID == d.messageID || e.MessageID == d.ID
	case e.ToolCallID != "" && d.toolCallID != "":
		return e.ToolCallID == d.toolCallID
	case e.Target != "" && len(e.To) == 0:
		return strings.EqualFold(e.Target, d.Target) || strings.EqualFold(e.Target, d.Kind)
	}
	return true
}
