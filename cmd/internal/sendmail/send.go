package sendmail

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/user"
	"regexp"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/mime"
)

// Settings are read from the environment, since the calling program controls the command line.
type Settings struct {
	SMTPAddr, Token string
	// From is the default sender, and Domain is appended to unqualified names.
	From, Domain string
}

// LoadSettings reads OUTSEAL_SMTP, OUTSEAL_TOKEN, OUTSEAL_TOKEN_FILE, OUTSEAL_FROM and OUTSEAL_DOMAIN.
func LoadSettings() (s Settings, err error) {
	getEnv := func(name string) string { return os.Getenv(config.EnvPrefix + "_" + name) }
	host, _ := os.Hostname()
	s = Settings{cmp.Or(getEnv("SMTP"), config.Default().SMTP), getEnv("TOKEN"), getEnv("FROM"), cmp.Or(getEnv("DOMAIN"), host, "localhost")}
	if currentUser, err := user.Current(); err == nil {
		s.From = cmp.Or(s.From, currentUser.Username)
	}
	if file := getEnv("TOKEN_FILE"); file != "" {
		if s.Token, err = config.Path(file).ReadSecret(); err != nil {
			return s, newExitErrorf(exitTemporaryFailure, "OUTSEAL_TOKEN_FILE: %w", err)
		}
	}
	return s, nil
}

// Run submits the message from stdin. A held message is a success, as it is over SMTP.
func Run(ctx context.Context, s Settings, args []string, stdin io.Reader, stdout io.Writer) error {
	if len(args) == 1 && args[0] == "--help" {
		_, err := fmt.Fprintln(stdout, "Usage:", usageText)
		return err
	}
	o, err := parseArgs(args)
	if err != nil {
		return err
	}
	input, err := io.ReadAll(io.LimitReader(stdin, egress.MaxMessageBytes+1))
	if err != nil {
		return newExitErrorf(exitTemporaryFailure, "reading the mail: %w", err)
	} else if len(input) > egress.MaxMessageBytes {
		return ExitError{egress.ErrTooLarge, exitDataError}
	}
	envelope, message, err := composeMessage(o, s, input)
	if err != nil {
		return err
	}
	reply, err := s.submitMessage(ctx, envelope, message)
	if smtpErr, ok := errors.AsType[*smtp.SMTPError](err); ok && !smtpErr.Temporary() {
		return ExitError{err, exitRefused}
	} else if err != nil {
		return newExitErrorf(exitTemporaryFailure, "%w\nhint: `outseal serve` must be listening on %s, or set OUTSEAL_SMTP", err, s.SMTPAddr)
	}
	if o.verbose {
		_, err = fmt.Fprintln(stdout, reply)
	}
	return err
}

var lineEndPattern = regexp.MustCompile(`\r\n?|\n`)

func (s Settings) submitMessage(ctx context.Context, envelope mime.Envelope, message []byte) (reply string, err error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", s.SMTPAddr)
	if err != nil {
		return "", err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	var client *smtp.Client
	if peer, _ := socket.RemoteAddr().(*net.TCPAddr); peer.IP.IsLoopback() {
		client = smtp.NewClient(socket)
	} else {
		host, _, _ := net.SplitHostPort(s.SMTPAddr)
		if client, err = smtp.NewClientStartTLS(socket, &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}); err != nil {
			return "", err
		}
	}
	if s.Token != "" {
		if err := client.Auth(sasl.NewPlainClient("", "sendmail", s.Token)); err != nil {
			return "", err
		}
	}
	if err := client.Mail(string(envelope.From), &smtp.MailOptions{UTF8: true}); err != nil {
		return "", err
	}
	for _, to := range envelope.To {
		if err := client.Rcpt(string(to), nil); err != nil {
			return "", err
		}
	}
	data, err := client.Data()
	if err != nil {
		return "", err
	}
	if _, err := data.Write(lineEndPattern.ReplaceAll(message, []byte("\r\n"))); err != nil {
		return "", err
	}
	response, err := data.CloseWithResponse()
	if err != nil {
		return "", err
	}
	_ = client.Quit() // The message is already accepted.
	return response.StatusText, nil
}
