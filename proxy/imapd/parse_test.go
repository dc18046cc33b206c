package imapd

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/upstream"
)

func TestFetchParsingDistinguishesFullMessages(t *testing.T) {
	for items, expected := range map[string]fetchDepth{
		"(UID FLAGS) (CHANGEDSINCE 5)": depthNone, "full": depthHeaders, "(BODY[HEADER.FIELDS (RFC822 TO)])": depthHeaders,
		"BODY[]<0.9>": depthContent, "(PREVIEW)": depthContent, "(uid body.peek[])": depthFull,
	} {
		if actual, ok := parseFetchDepth(items); !ok || actual != expected {
			t.Errorf("%s has depth %d, %t", items, actual, ok)
		}
	}
	if _, ok := parseFetchDepth(`BODY[HEADER.FIELDS ("x)] BODY[] ")]`); ok {
		t.Error("a section could be parsed as another item")
	}
	for response, expected := range map[string]string{
		"(UID 7 BODY[] {4}\r\nmail)": "mail", "(BODY[]<3> {4}\r\nmail UID 7)": "", "(X-GM-LABELS (RFC822 {4}\r\nmail) UID 7)": "",
		"(ENVELOPE (\"\\\") UID 9\" {1}\r\n)) UID 7 RFC822 {4}\r\nmail)": "mail",
	} {
		if f := parseFetchResponse(upstream.IMAPResponse{Kind: "FETCH", Bytes: []byte("* 1 FETCH " + response + "\r\n")}); string(f.fullMessage) != expected || f.uid != 7 {
			t.Errorf("%q is read as %q with UID %d", response, f.fullMessage, f.uid)
		}
	}
}

type discardConn struct{ net.Conn }

func (discardConn) Write(p []byte) (int, error)      { return len(p), nil }
func (discardConn) SetWriteDeadline(time.Time) error { return nil }

// Each segment sent upstream is one line, so a command cannot inject another.
func FuzzCommand(f *testing.F) {
	for _, seed := range []string{"a LOGIN {1+}\r\nx \"y\\\"\"\r\n", "a APPEND {5}\r\nINBOX (\\Seen) ~{3}\r\n", "a UID FETCH 1 (BODY[] {1}\r\nx)\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		parseFetchResponse(upstream.IMAPResponse{Kind: "FETCH", Bytes: []byte(input)})
		parseFetchDepth(input)
		c := &clientConn{socket: discardConn{}, stream: discardConn{}, reader: bufio.NewReader(strings.NewReader(input))}
		cmd, err := c.readCommand(maxLoginCommandBytes)
		if err != nil {
			return
		}
		for _, segment := range cmd.segments {
			if bytes.IndexAny(segment, "\r\n") != len(segment)-2 {
				t.Errorf("%q sends %q", input, segment)
			}
		}
	})
}
