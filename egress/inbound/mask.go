package inbound

import (
	"slices"

	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

// inboundMasker masks the credentials in the texts of one inbound mail.
type inboundMasker struct {
	detector *detect.Detector
	// isAccountMail applies to the whole mail, since a link and its description can be in different texts.
	isAccountMail bool
}

func newInboundMasker(detector *detect.Detector, m *mime.Message) inboundMasker {
	return inboundMasker{detector, slices.ContainsFunc(m.Texts, func(t mime.Text) bool { return detect.DescribesAccountAction(t.Content) })}
}

func (i inboundMasker) maskText(text string) string {
	return detect.MaskAccountTokens(i.detector.Mask(text), i.isAccountMail)
}

// hasCredential reports whether masking changes any part of m.
func (i inboundMasker) hasCredential(m *mime.Message) bool {
	isChanged := func(text string) bool { return i.maskText(text) != text }
	return slices.ContainsFunc(m.Texts, func(t mime.Text) bool { return isChanged(t.Content) }) || slices.ContainsFunc(m.HTML, isChanged)
}
