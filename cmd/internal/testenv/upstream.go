package testenv

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/outseal/outseal/cmd/internal/mockserver"
)

// MockSMTPUpstream is an SMTP server that stores the mail it receives.
type MockSMTPUpstream struct {
	*mockserver.SMTPServer
	t     testing.TB
	mu    sync.Mutex
	mails []mockserver.Mail
}

// StartMockSMTPUpstream starts an upstream that accepts each message unless a hook rejects it.
func StartMockSMTPUpstream(t testing.TB, address string, hooks mockserver.SMTPHooks) *MockSMTPUpstream {
	in, mailHook := &MockSMTPUpstream{t: t}, hooks.OnMail
	hooks.OnMail = func(m mockserver.Mail) error {
		if mailHook != nil {
			if err := mailHook(m); err != nil {
				return err
			}
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.mails = append(in.mails, m)
		return nil
	}
	var err error
	in.SMTPServer, err = mockserver.StartSMTP(address, hooks)
	RequireNoError(t, err)
	t.Cleanup(in.Close)
	return in
}

// ListMails returns the messages received so far.
func (upstream *MockSMTPUpstream) ListMails() []mockserver.Mail {
	upstream.mu.Lock()
	defer upstream.mu.Unlock()
	return slices.Clone(upstream.mails)
}

// WaitForMails waits for n mails and returns them. It fails if there are more.
func (upstream *MockSMTPUpstream) WaitForMails(n int) []mockserver.Mail {
	upstream.t.Helper()
	WaitUntil(upstream.t, fmt.Sprintf("the upstream has %d mails", n), func() bool { return len(upstream.ListMails()) >= n })
	mails := upstream.ListMails()
	if len(mails) != n {
		upstream.t.Fatalf("the upstream has %d mails, expected %d", len(mails), n)
	}
	return mails
}

// BlockUpstream replaces the upstream of an unstarted server. It signals up to three mails on arrived, and blocks each reply
// until release is closed.
func (s *Server) BlockUpstream() (arrived, release chan struct{}) {
	arrived, release = make(chan struct{}, 3), make(chan struct{})
	s.SMTPUpstream = StartMockSMTPUpstream(s.T, "127.0.0.1:0", mockserver.SMTPHooks{OnMail: func(mockserver.Mail) error {
		arrived <- struct{}{}
		<-release
		return nil
	}})
	return arrived, release
}
