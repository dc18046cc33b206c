// Package sendmail submits a message from standard input to Outseal's SMTP listener, for programs that expect sendmail(8).
// It has the same privileges as any agent.
package sendmail

import (
	"fmt"
	"strings"
)

const usageText = "outseal sendmail [-t] [-i] [-v] [-f SENDER] [-F NAME] [RECIPIENT...] < MAIL"

// Exit codes, from sysexits.h.
const (
	exitUsage            = 64
	exitDataError        = 65
	exitRefused          = 69
	exitTemporaryFailure = 75
)

// ExitError carries the exit code that callers of sendmail expect.
type ExitError struct {
	error
	Code int
}

func newExitErrorf(code int, format string, args ...any) error {
	return ExitError{fmt.Errorf(format, args...), code}
}

type options struct {
	sender, fullName string
	// hasSender distinguishes the null sender from an unset sender.
	hasSender           bool
	useHeaderRecipients bool
	keepDots, verbose   bool
	recipients          []string
}

// Flags that have no effect here are accepted and ignored.
const (
	flagsWithValue    = "fFrobABCLNOQRVXhp"
	flagsWithoutValue = "tivGmnU"
)

func parseArgs(args []string) (o options, err error) {
	for ; len(args) > 0; args = args[1:] {
		if args[0] == "--" {
			o.recipients = append(o.recipients, args[1:]...)
			break
		}
		flags, isFlag := strings.CutPrefix(args[0], "-")
		if !isFlag {
			o.recipients = append(o.recipients, args[0])
			continue
		}
		for flags != "" {
			flag, value := flags[0], ""
			flags = flags[1:]
			switch {
			case strings.IndexByte(flagsWithoutValue, flag) >= 0:
			case strings.IndexByte(flagsWithValue, flag) < 0:
				return o, newExitErrorf(exitUsage, "%s is not a supported sendmail flag\nhint: %s", args[0], usageText)
			case flags != "":
				value, flags = flags, ""
			case len(args) == 1:
				return o, newExitErrorf(exitUsage, "-%c needs a value", flag)
			default:
				args = args[1:]
				value = args[0]
			}
			if err := o.setFlag(flag, value); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}

func (o *options) setFlag(flag byte, value string) error {
	switch {
	case flag == 't':
		o.useHeaderRecipients = true
	case flag == 'i', flag == 'o' && value == "i":
		o.keepDots = true
	case flag == 'v':
		o.verbose = true
	case flag == 'f', flag == 'r':
		o.sender, o.hasSender = strings.Trim(value, "<> "), true
	case flag == 'F':
		o.fullName = value
	case flag == 'b' && value != "m":
		return newExitErrorf(exitUsage, "-b%s is not supported; give the mail on standard input, or connect to Outseal's SMTP listener", value)
	}
	return nil
}
