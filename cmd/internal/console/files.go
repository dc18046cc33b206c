package console

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	stdmime "mime"
	"regexp"
	"strconv"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
)

// writeDownload sends data as a file that the browser must save, and never render or execute.
func (r *pageRequest) writeDownload(name string, data []byte) error {
	h := r.w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Disposition", stdmime.FormatMediaType("attachment", map[string]string{"filename": escapeInvisible(name)}))
	h.Set("Content-Security-Policy", "sandbox allow-downloads; default-src 'none'; frame-ancestors 'none'")
	h.Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = r.w.Write(data) // An error means that the client disconnected.
	return nil
}

func (c *Console) handleRawMessage(r *pageRequest) error {
	d, err := admin.GetMessage.Call(r.Context(), c.Service, r.PathValue("id"))
	if err != nil {
		return err
	}
	data, err := admin.GetPayload.Call(r.Context(), c.Service, d.ID.String())
	if err != nil {
		return err
	}
	extension := ".txt"
	if d.Channel == item.ChannelSMTP && !d.Masked {
		extension = ".eml"
	}
	return r.writeDownload(d.ID.String()+extension, data)
}

// handleMessageText serves all text extracted from a message, without truncation.
func (c *Console) handleMessageText(r *pageRequest) error {
	d, err := admin.GetMessage.Call(r.Context(), c.Service, r.PathValue("id"))
	if err != nil {
		return err
	}
	var buffer bytes.Buffer
	for i, mail := range d.Mails {
		for _, text := range mail.Texts {
			location := text.Location
			if text.Hidden {
				location += ", hidden"
			}
			fmt.Fprintf(&buffer, "==== mail %d, %s\n%s\n\n", i+1, escapeInvisible(location), escapeInvisible(text.Content))
		}
	}
	if d.Proposal != nil {
		fmt.Fprintf(&buffer, "%s\n\n%s\n", escapeInvisible(d.Proposal.Summary), escapeInvisible(string(d.Proposal.Evidence)))
	}
	return r.writeDownload(d.ID.String()+".txt", buffer.Bytes())
}

// parsePathIndex returns the path value name as an integer, or -1.
func (r *pageRequest) parsePathIndex(name string) int {
	if n, err := strconv.Atoi(r.PathValue(name)); err == nil {
		return n
	}
	return -1
}

func (c *Console) handleAttachment(r *pageRequest) error {
	ref := view.AttachmentRef{ID: r.PathValue("id"), MailIndex: r.parsePathIndex("mail"), AttachmentIndex: r.parsePathIndex("n")}
	file, err := admin.GetAttachment.Call(r.Context(), c.Service, ref)
	if err != nil {
		return err
	}
	return r.writeDownload(cmp.Or(file.Name, "attachment"), file.Bytes)
}

// The sandbox's CSP blocks scripts and requests, but not a browser's speculative connections for a link or frame. These
// patterns match raw bytes, so no difference between HTML parsers can hide one.
var (
	preconnectTagPattern = regexp.MustCompile(`(?i)<(link|meta|base|i?frame|object|embed|portal|fencedframe)\b`)
	hrefPattern          = regexp.MustCompile(`(?i)href(\s*=)`)
)

// handleHTMLBody serves an HTML body for a sandboxed frame. Links keep their target as a tooltip.
func (c *Console) handleHTMLBody(r *pageRequest) error {
	d, err := admin.GetMessage.Call(r.Context(), c.Service, r.PathValue("id"))
	if err != nil {
		return err
	}
	mail, n := r.parsePathIndex("mail"), r.parsePathIndex("n")
	if mail < 0 || mail >= len(d.Mails) || n < 0 || n >= len(d.Mails[mail].HTML) {
		return errPageNotFound
	}
	source := preconnectTagPattern.ReplaceAllString(d.Mails[mail].HTML[n], "<wbr ")
	source = hrefPattern.ReplaceAllString(source, "title$1")
	h := r.w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "+
		"form-action 'none'; base-uri 'none'; frame-ancestors 'self'")
	const defaultStyle = `<style>html{background:#fff;color:#111;font:15px/1.45 system-ui,sans-serif}` +
		`a[title]{color:#1a56c4;text-decoration:underline}</style>`
	_, _ = io.WriteString(r.w, defaultStyle+source) // An error means that the client disconnected.
	return nil
}
