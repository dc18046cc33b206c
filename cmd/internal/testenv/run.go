package testenv

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
)

// AgentProcess is `outseal run` of a shell that prints its variables and waits for EOF on stdin.
type AgentProcess struct {
	*exec.Cmd
	stdin     io.Closer
	Variables map[string]string
}

// StartAgentProcess starts an agent with `outseal run`, which runs until CloseAndWait.
func (s *Server) StartAgentProcess(flags ...string) *AgentProcess {
	args := append(append([]string{"run", "--data", s.DataDirectory}, flags...), "--", "sh", "-c", "env; echo READY; cat; exit 3", "--password", "plain-words")
	w := &AgentProcess{Cmd: NewOutsealProcess(args...), Variables: map[string]string{}}
	w.Dir, w.Env = s.T.TempDir(), append(w.Env, "OUTSEAL_UPSTREAM_PASSWORD=for-outseal-alone", "AGENT_SETTING=plain-value", "TMPDIR="+s.T.TempDir())
	input, err := w.StdinPipe()
	RequireNoError(s.T, err)
	output, err := w.StdoutPipe()
	RequireNoError(s.T, err)
	RequireNoError(s.T, w.Start())
	w.stdin = input
	s.T.Cleanup(w.CloseAndWait)
	for lines := bufio.NewScanner(output); lines.Scan() && lines.Text() != "READY"; {
		name, value, _ := strings.Cut(lines.Text(), "=")
		w.Variables[name] = value
	}
	s.Token = w.Variables["OUTSEAL_TOKEN"]
	if s.Token == "" {
		s.T.Fatal("the agent did not start")
	}
	return w
}

// CloseAndWait closes the agent's standard input and waits for it to exit.
func (p *AgentProcess) CloseAndWait() {
	p.stdin.Close()
	_ = p.Wait() // Tests read the exit code.
}
