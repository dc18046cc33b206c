package agentrun

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger/chain"
)

// maxCommits bounds the commits recorded for one run.
const maxCommits = 500

// DescribeInputs returns the recorded inputs of command, including the digests of the files in named.
func DescribeInputs(command, named []string, account Account, repo *Repository) runs.Inputs {
	in := runs.Inputs{
		Command: command, FileDigests: map[string]chain.Digest{},
		Versions: map[string]string{"outseal": app.Version(), "system": runtime.GOOS + "/" + runtime.GOARCH},
	}
	in.Directory, _ = os.Getwd() // On error the directory is omitted.
	if program, err := exec.LookPath(command[0]); err == nil {
		named = append(named, program)
	}
	for _, arg := range command[1:] {
		_, value, _ := strings.Cut(arg, "=")
		named = append(named, arg, value)
	}
	for _, path := range named {
		if digest, ok := computeFileDigest(path); ok {
			in.FileDigests[path] = digest
		}
	}
	for _, entry := range account.environment {
		name, _, _ := strings.Cut(entry, "=")
		in.EnvironmentVariableNames = append(in.EnvironmentVariableNames, name)
	}
	in.EnvironmentVariableNames = slices.Compact(slices.Sorted(slices.Values(in.EnvironmentVariableNames)))
	if repo != nil && repo.initialHead != "" {
		in.Versions["git commit"] = repo.initialHead
	}
	return in
}

// computeFileDigest hashes a regular file. It skips pipes and devices, because reading would consume the agent's input.
func computeFileDigest(path string) (digest chain.Digest, ok bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return digest, false
	}
	f, err := os.Open(path)
	if err != nil {
		return digest, false
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return chain.Digest(h.Sum(nil)), err == nil
}

// Repository is the state of the working directory's git repository at the start of a run.
type Repository struct {
	account        Account
	initialHead    string
	initialRefTips string
	startTime      time.Time
}

func (repo *Repository) runGit(ctx context.Context, input string, args ...string) (string, error) {
	// The agent can write the repository's config, so these options prevent git from running configured programs.
	safe := []string{"git", "-c", "log.showSignature=false", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"}
	cmd := repo.account.NewCommand(ctx, append(safe, args...), "GIT_NO_LAZY_FETCH=1")
	var output strings.Builder
	cmd.Stdin, cmd.Stdout = strings.NewReader(input), &output
	// git runs in the agent's sandbox and account, because the agent may be able to write a directory in PATH.
	process, err := repo.account.startProcess(cmd)
	if err != nil {
		return "", err
	}
	if status := process.Wait(); status != 0 {
		return "", fmt.Errorf("git %s: exit status %d", args[0], status.ExitStatus())
	}
	return strings.TrimSpace(output.String()), nil
}

// FindRepository returns nil outside a repository, or without git.
func FindRepository(ctx context.Context, account Account) *Repository {
	repo := &Repository{account: account, startTime: time.Now()}
	var err error
	if repo.initialRefTips, err = repo.runGit(ctx, "", "rev-list", "--no-walk", "--all"); err != nil {
		return nil
	}
	if head, err := repo.runGit(ctx, "", "rev-parse", "--verify", "HEAD"); err == nil {
		repo.initialHead = head
	}
	return repo
}

// ListNewCommits returns the run's commits, oldest first. It omits older commits that were only fetched.
func (repo *Repository) ListNewCommits(ctx context.Context) (commits []runs.Commit) {
	if repo == nil {
		return nil
	}
	var known strings.Builder
	for tip := range strings.FieldsSeq(repo.initialRefTips) {
		known.WriteString("^" + tip + "\n")
	}
	// A deleted repository yields no commits.
	log, _ := repo.runGit(ctx, known.String(), "rev-list", "--ignore-missing", "--all", "--stdin", "--no-commit-header", "--format=%H %s",
		"--date-order", "--reverse", "--max-count="+strconv.Itoa(maxCommits), "--max-age="+strconv.FormatInt(repo.startTime.Unix(), 10))
	for line := range strings.Lines(log) {
		id, subject, _ := strings.Cut(strings.TrimSpace(line), " ")
		commits = append(commits, runs.Commit{ID: id, Subject: subject})
	}
	return commits
}
