package imapd

import (
	"cmp"
	"strings"
	"sync/atomic"
)

// handleIdle relays each response immediately, until the agent sends DONE (RFC 2177).
func (s *session) handleIdle(cmd *command) error {
	if len(cmd.args) > 0 {
		return commandError("BAD IDLE takes no arguments")
	}
	if err := s.upstreamConn.Send(cmd.segments[0]); err != nil {
		return err
	}
	r, err := s.awaitCompletion(cmd.tag, nil)
	if err := s.forwardCompletion(r, err); err != nil || r.Tag != "+" {
		return err
	}
	var completed atomic.Bool
	done := make(chan error, 1)
	go func() {
		err := s.cfg.Events.RunGuarded("imap", func() error {
			line, err := s.client.readLine(maxLoginCommandBytes)
			if err == nil && !strings.EqualFold(strings.TrimSpace(string(line)), "DONE") {
				err = syntaxError("only DONE ends IDLE")
			}
			if err == nil && !completed.Load() {
				err = s.upstreamConn.Send([]byte("DONE\r\n"))
			}
			return err
		})
		done <- err
		if err != nil {
			s.upstreamConn.Close()
		}
	}()
	for {
		r, err := s.upstreamConn.ReadResponse(nil)
		if err != nil {
			select {
			case cause := <-done:
				return cmp.Or(cause, err)
			default:
				return err
			}
		}
		completed.Store(r.Tag == cmd.tag)
		if err := s.client.writeBytes(r.Bytes); err != nil {
			return err
		}
		if completed.Load() {
			return <-done
		}
	}
}
