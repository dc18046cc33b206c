package upstream

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
)

const testPassword = "Zq8/hunter2+Kx0w"

func newStaticPassword(secret string) func() (string, error) {
	return func() (string, error) { return secret, nil }
}

func encodeBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func TestNewRelayParsesURL(t *testing.T) {
	for url, expected := range map[string]string{
		"SMTP://u:hunter2@mail.example/\r\n": "smtp://mail.example:587",
		"smtps://u:hunter2@[::1]":            "smtps://[::1]:465",
		"smtp://localhost":                   "smtp://localhost:25",
		"":                                   "must be smtp://",
		"u:hunter2@mail.example:25":          "must be smtp://",
		"smtp://u:hunter2%@mail.example":     "percent-encoded",
		"smtp://u:12/hunter2@mail.example":   "percent-encoded",
		"smtp://u:12#hunter2@mail.example":   "percent-encoded",
		"smtp://u:hunter2":                   "percent-encoded",
		"smtp://mail.example:99999":          "port",
		"smtp://hunter2@mail.example":        "no password",
		"maildir:":                           "needs a directory",
	} {
		relay, err := NewRelay(Config{URL: url})
		actual := fmt.Sprint(err)
		if err == nil {
			actual = relay.String()
		}
		if !strings.Contains(actual, expected) || strings.Contains(actual, "hunter2") {
			t.Errorf("%q gave %q, expected%q", url, actual, expected)
		}
	}
}

func TestCheckEnforcesTLSRequirements(t *testing.T) {
	certificate, roots := newTestTLSConfig()
	for name, c := range map[string]struct {
		host             string
		offered, trusted bool
		script           map[string]string
		expected         string
	}{
		"verified":                 {"example.com", true, true, nil, "STARTTLS|EHLO outseal.test|AUTH"},
		"not offered":              {"example.com", false, true, nil, "does not offer STARTTLS"},
		"refused":                  {"example.com", true, true, map[string]string{"STARTTLS": "454 no"}, "454 no"},
		"untrusted":                {"example.com", true, false, nil, "unknown authority"},
		"wrong name":               {"other.example", true, true, nil, "not other.example"},
		"injected reply":           {"example.com", true, true, map[string]string{"STARTTLS": "220 ok\r\n250 forged"}, "clear text followed"},
		"loopback in clear":        {"127.0.0.1", false, false, nil, "outseal.test|AUTH"},
		"loopback, verified":       {"127.0.0.1", true, true, nil, "STARTTLS|EHLO outseal.test|AUTH"},
		"loopback, self-signed":    {"127.0.0.1", true, false, nil, "|AUTH"},
		"loopback, not the CA set": {"localhost", true, true, nil, "not localhost"},
	} {
		t.Run(name, func(t *testing.T) {
			server := &mockSMTPServer{extensions: []string{"AUTH PLAIN"}, tlsConfig: certificate, scriptedReplies: c.script}
			if c.offered {
				server.extensions = append(server.extensions, "STARTTLS")
			}
			cfg := Config{URL: "smtp://u:p@" + c.host}
			if c.trusted {
				cfg.RootCAs = roots
			}
			relay := server.startWithRelay(t, cfg)
			err := relay.CheckConnection(t.Context())
			commands, _, _ := server.closeAndCollect(relay)
			if !strings.Contains(fmt.Sprint(commands, err), c.expected) || (err == nil) != strings.Contains(c.expected, "AUTH") {
				t.Errorf("got %v after %s", err, commands)
			}
			if err != nil && (!errors.Is(err, ErrUnavailable) || strings.Contains(commands, "AUTH")) {
				t.Errorf("got %v after %s", err, commands)
			}
		})
	}
}

// remoteConn reports a non-loopback remote address.
type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestLocalhostWithRemotePeerRequiresTLS(t *testing.T) {
	server := new(mockSMTPServer)
	relay := server.startWithRelay(t, Config{Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, server.address)
		return remoteConn{c}, err
	}})
	if err := relay.CheckConnection(t.Context()); !strings.Contains(fmt.Sprint(err), "STARTTLS") {
		t.Errorf("got %v", err)
	}
}

func TestSendSupportsImplicitTLS(t *testing.T) {
	certificate, roots := newTestTLSConfig()
	l := tls.NewListener(listenOnLoopback(t), certificate)
	inbox := startRecordingServer(t, l)
	relay := newTestRelay(t, l.Addr().String(), Config{URL: "smtps://example.com", RootCAs: roots})
	_, err := relay.Send(t.Context(), newTestMail(sampleMessage), allowCommit)
	requireNoError(t, err)
	if actual := <-inbox; actual != sampleMessage {
		t.Errorf("got %q", actual)
	}
}

func TestDialErrorWrapsErrUnavailable(t *testing.T) {
	errRefused := errors.New("connection refused")
	relay := newTestRelay(t, "", Config{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errRefused }})
	if _, err := relay.Send(t.Context(), newTestMail(sampleMessage), allowCommit); !errors.Is(err, ErrUnavailable) || !errors.Is(err, errRefused) {
		t.Errorf("got %v", err)
	}
}

func TestLoginSelectsAdvertisedMechanism(t *testing.T) {
	byPassword := Credentials{User: "u", GetPassword: newStaticPassword(testPassword)}
	byToken := Credentials{User: "u", GetToken: func(context.Context) (string, error) { return "tok", nil }}
	prompts := map[string]string{"AUTH": "334 " + encodeBase64("User Name"), encodeBase64("u"): "334 " + encodeBase64("password"), encodeBase64(testPassword): "235 ok"}
	for _, c := range []struct {
		offered  string
		login    Credentials
		script   map[string]string
		expected string
	}{
		{"AUTH LOGIN PLAIN", byPassword, nil, "AUTH PLAIN " + encodeBase64("\x00u\x00"+testPassword) + "|QUIT"},
		{"AUTH LOGIN XOAUTH2", byPassword, prompts, "AUTH LOGIN|" + encodeBase64("u") + "|" + encodeBase64(testPassword) + "|QUIT"},
		{"AUTH=login", byPassword, prompts, encodeBase64(testPassword) + "|QUIT"},
		{"AUTH LOGIN XOAUTH2", byToken, nil, "AUTH XOAUTH2 " + encodeBase64("user=u\x01auth=Bearer tok\x01\x01") + "|QUIT"},
		{"AUTH OAUTHBEARER", byToken, nil, "AUTH OAUTHBEARER " + encodeBase64("n,a=u,\x01auth=Bearer tok\x01\x01") + "|QUIT"},
		{"AUTH OAUTHBEARER", byToken, map[string]string{"AUTH": "334 e30=", "AQ==": "535 expired"}, "535 expired"},
		{"AUTH GSSAPI", byPassword, nil, "needs AUTH PLAIN or LOGIN"},
	} {
		server := &mockSMTPServer{extensions: []string{c.offered}, scriptedReplies: c.script}
		relay := server.startWithRelay(t, Config{Credentials: c.login})
		err := relay.CheckConnection(t.Context())
		if commands, _, _ := server.closeAndCollect(relay); !strings.Contains(fmt.Sprint(commands, err), c.expected) {
			t.Errorf("%s: got %v after %s", c.offered, err, commands)
		}
	}
}

func TestLoginUsesRotatedPassword(t *testing.T) {
	current := "old"
	server := &mockSMTPServer{extensions: []string{"AUTH PLAIN"}, scriptedReplies: map[string]string{"AUTH PLAIN " + encodeBase64("\x00u\x00old"): "535 no"}}
	relay := server.startWithRelay(t, Config{URL: "smtp://u@localhost", Credentials: Credentials{GetPassword: func() (string, error) { return current, nil }}})
	if err := relay.CheckConnection(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	current = "new"
	requireNoError(t, relay.CheckConnection(t.Context()))
}

func TestEchoedSecretsAreMasked(t *testing.T) {
	encoded := encodeBase64("\x00u\x00" + testPassword)
	echo := "you said " + testPassword + ", " + encoded + " and " + testPassword[:11] + "...\x1b[2J"
	for _, script := range []map[string]string{
		{"AUTH": "535 " + echo}, {"MAIL": "530 " + echo}, {"RCPT": "550 " + echo}, {".": "250 " + echo}, {".": "354 " + echo},
	} {
		relay := (&mockSMTPServer{extensions: []string{"AUTH PLAIN"}, scriptedReplies: script}).startWithRelay(t, Config{Credentials: Credentials{User: "u", GetPassword: newStaticPassword(testPassword)}})
		replies, err := relay.Send(t.Context(), newTestMail(sampleMessage), allowCommit)
		actual := fmt.Sprint(replies, err)
		if !strings.Contains(actual, "you said ***") || strings.Contains(actual, "hunter2") || strings.Contains(actual, encoded[4:12]) || strings.Contains(actual, "\x1b") {
			t.Errorf("got %q", actual)
		}
	}
}
