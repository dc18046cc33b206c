// Package runs records agent runs and the events that agents report.
package runs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"uuid"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/detect"
)

// State is a run's lifecycle state.
type State string

// State values.
const (
	Running State = "running"
	Ended   State = "ended"
	// Lost means that the run's lease expired.
	Lost State = "lost"
)

// Isolation is the mechanism that isolated a run's agent from Outseal's files and processes.
type Isolation string

// Isolation values. Isolation is empty if a run did not report it.
const (
	IsolationSandbox Isolation = "sandbox"
	IsolationUser    Isolation = "user"
	IsolationNone    Isolation = "none"
)

// ErrNotFound means that no run has the id.
var ErrNotFound = errors.New("no such run")

// Run is a run's state. It is not erased.
type Run struct {
	ID    uuid.UUID `json:"id"`
	Agent string    `json:"agent"`
	State State     `json:"state"`
	// Actor identifies the caller that started the run.
	Actor     string    `json:"actor"`
	StartedAt time.Time `json:"started"`
	EndedAt   time.Time `json:"ended,omitzero"`
	// Isolation is a copy of Inputs.Isolation.
	Isolation Isolation `json:"isolation,omitempty"`
	// FirstSeq and LastSeq are the sequence numbers of the run's start and end records.
	FirstSeq uint64 `json:"first_seq"`
	LastSeq  uint64 `json:"last_seq,omitempty"`

	InputsSHA256  chain.Digest `json:"inputs_sha256"`
	EndRecordID   uuid.UUID    `json:"ending,omitzero"`
	OutcomeSHA256 chain.Digest `json:"outcome_sha256,omitzero"`
}

// Inputs contains a run's start parameters.
type Inputs struct {
	Command   []string `json:"command,omitempty"`
	Directory string   `json:"directory,omitempty"`
	// FileDigests contains the digests of the program and of the specified files.
	FileDigests map[string]chain.Digest `json:"files,omitempty"`
	// EnvironmentVariableNames omits the values.
	EnvironmentVariableNames []string          `json:"variables,omitempty"`
	Versions                 map[string]string `json:"versions,omitempty"`
	Isolation                Isolation         `json:"isolation,omitempty"`
}

// Outcome is a run's exit result.
type Outcome struct {
	// Reason is a short description, such as "exit 0" or "signal killed".
	Reason   string   `json:"reason,omitempty"`
	ExitCode *int     `json:"exit_code,omitempty"`
	Commits  []Commit `json:"commits,omitempty"`
}

// Commit is a git commit made during a run.
type Commit struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`
}

var runTable = ledger.NewTable[Run]("run")

// FindByPrefix returns the one run whose id starts with the given text.
func FindByPrefix(r *ledger.Reader, prefix string) (Run, error) {
	var found []Run
	prefix = strings.ToLower(strings.TrimSpace(prefix))
	if prefix != "" {
		for _, run := range runTable.Scan(r, []byte(prefix), ledger.Ascending) {
			found = append(found, run)
			if len(found) == 2 {
				return Run{}, fmt.Errorf("%q could be %s or %s; give more of the id", prefix, found[0].ID, run.ID)
			}
		}
	}
	if len(found) == 0 {
		return Run{}, fmt.Errorf("%w: %.80q", ErrNotFound, prefix)
	}
	return found[0], nil
}

func (run *Run) save(tx *ledger.Tx) { runTable.Put(tx, []byte(run.ID.String()), *run) }

// maskSecrets masks secrets of a known format, and the value of any flag whose name indicates a secret.
func (in Inputs) maskSecrets(detector *detect.Detector) Inputs {
	in.Command, in.EnvironmentVariableNames = maskAll(detector, in.Command), maskAll(detector, in.EnvironmentVariableNames)
	for i := range in.Command {
		arg := detect.MaskArgument(in.Command[:i], in.Command[i])
		name, _, joined := strings.Cut(arg, "=")
		switch {
		case joined && secretFlagPattern.MatchString(name):
			in.Command[i] = name + "=" + maskedValue
		case strings.HasPrefix(arg, "-") && secretFlagPattern.MatchString(arg) && i+1 < len(in.Command) && !strings.HasPrefix(in.Command[i+1], "--"):
			in.Command[i+1] = maskedValue
		default:
			in.Command[i] = inlineCredentialPattern.ReplaceAllString(arg, "${1}${3}${4}"+maskedValue+"${2}")
		}
	}
	files := map[string]chain.Digest{}
	for name, digest := range in.FileDigests {
		files[detector.Mask(name)] = digest
	}
	in.Directory, in.FileDigests, in.Versions = detector.Mask(in.Directory), files, maskMap(detector, in.Versions)
	return in
}

const (
	maskedValue       = "[masked]"
	secretNamePattern = `[\w-]*(?:password|passwd|secret|token|api[-_]?key)`
)

var (
	secretFlagPattern = regexp.MustCompile(`(?i)^` + secretNamePattern + `$`)
	// inlineCredentialPattern matches a credential in a URL, a header or a script.
	inlineCredentialPattern = regexp.MustCompile(`(?i)(://[^/\s:@]*:)[^/\s@]+(@)|(\bauthorization: *(?:\w+ +)?)[^\s"']+|` +
		`(\B-` + secretNamePattern + ` +|` + secretNamePattern + `(?:=|: +))(?:"[^"]*"|'[^']*'|[^\s"']+)`)
)

func maskAll(detector *detect.Detector, texts []string) (masked []string) {
	for _, text := range texts {
		masked = append(masked, detector.Mask(text))
	}
	return masked
}

func maskMap(detector *detect.Detector, m map[string]string) map[string]string {
	masked := make(map[string]string, len(m))
	for name, text := range m {
		masked[detector.Mask(name)] = detector.Mask(text)
	}
	return masked
}
