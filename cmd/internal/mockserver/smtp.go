package mockserver

import (
	"errors"
	"io"
	"log"
	"net"

	"github.com/emersion/go-smtp"
)

// Mail is a message that was submitted to the server.
type Mail struct {
	From string
	To   []string
	Data []byte
}

// SMTPHooks determine the server's replies. A nil hook, or a nil error, accepts.
type SMTPHooks struct {
	OnRecipient func(to string) error
	// OnMail is called only after the final dot of a message is received.
	OnMail func(Mail) error
}

// ErrCloseConnection closes the connection without a reply when OnMail returns it.
var ErrCloseConnection = errors.New("closing the connection without a reply")

// SMTPServer is a running server.
type SMTPServer struct {
	Addr     string
	server   *smtp.Server
	listener net.Listener
}

// StartSMTP listens on address, such as 127.0.0.1:0.
func StartSMTP(address string, hooks SMTPHooks) (*SMTPServer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	server := smtp.NewServer(smtp.BackendFunc(func(c *smtp.Conn) (smtp.Session, error) { return &smtpSession{hooks: hooks, conn: c.Conn()}, nil }))
	server.Domain, server.MaxLineLength, server.EnableSMTPUTF8 = "sink.test", 0, true
	server.ErrorLog = log.New(io.Discard, "", 0)
	go server.Serve(listener) //nolint:errcheck // It ends when the server is closed.
	return &SMTPServer{listener.Addr().String(), server, listener}, nil
}

// URL returns the server's upstream URL.
func (s *SMTPServer) URL() string { return "smtp://" + s.Addr }

// Close stops listening and drops every connection.
func (s *SMTPServer) Close() {
	s.server.Close()
	s.listener.Close()
}

type smtpSession struct {
	hooks SMTPHooks
	conn  net.Conn
	mail  Mail
}

func (s *smtpSession) Mail(from string, _ *smtp.MailOptions) error {
	s.mail = Mail{From: from}
	return nil
}

func (s *smtpSession) Rcpt(to string, _ *smtp.RcptOptions) error {
	if s.hooks.OnRecipient != nil {
		if err := s.hooks.OnRecipient(to); err != nil {
			return err
		}
	}
	s.mail.To = append(s.mail.To, to)
	return nil
}

func (s *smtpSession) Data(r io.Reader) (err error) {
	if s.mail.Data, err = io.ReadAll(r); err != nil || s.hooks.OnMail == nil {
		return err
	}
	if err = s.hooks.OnMail(s.mail); errors.Is(err, ErrCloseConnection) {
		s.conn.Close()
	}
	return err
}

func (*smtpSession) Reset()        {}
func (*smtpSession) Logout() error { return nil }
