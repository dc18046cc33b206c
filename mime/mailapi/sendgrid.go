package mailapi

import (
	"net/http"
	"strings"

	"github.com/outseal/outseal/mime"
)

var sendgridFormat = &Format{
	name:          "sendgrid",
	hosts:         []string{"api.sendgrid.com", "api.eu.sendgrid.com", "email.twilio.com"},
	storedHeaders: []string{"On-Behalf-Of"},
	credentials:   CredentialLocations{Headers: []string{"Authorization"}, Query: []string{"api_key"}},
	routes: []route{
		{method: postMethod, path: "v3/mail/send", parse: parseSendGridSend, buildHeldResponse: buildSendGridHeldResponse, parseOutcome: parseSendGridOutcome},

		{method: readMethods, path: "v3/templates|messages|stats|categories|suppression|asm|scopes|verified_senders|senders/**"},
		{method: readMethods, path: "v3/mail/batch/*"},
		{method: readMethods, path: "v3/user/scheduled_sends|credits/**"},
		// This route only creates a batch id for scheduled sends.
		{method: postMethod, path: "v3/mail/batch"},

		{method: writeMethods, path: "v3/campaigns/**", opaqueReason: reasonCampaign},
		{method: writeMethods, path: "v3/marketing/singlesends|test/**", opaqueReason: reasonCampaign},
		{method: writeMethods, path: "v3/mail_settings/**", opaqueReason: reasonMailRule},
	},
	buildHeldResponse: buildIDResponse,
	buildRefusedResponse: func(_ *operation, reason string) Response {
		return newJSONResponse(http.StatusForbidden, `{"errors":[{"message":%s,"field":null,"help":null}]}`, reason)
	},
}

func buildSendGridHeldResponse(_ *operation, id string) Response {
	return Response{Status: http.StatusAccepted, Header: http.Header{"X-Message-Id": {id}}}
}

func parseSendGridOutcome(_ *operation, reply Response, out *Outcome) {
	out.addID(reply.Header.Get("X-Message-Id"))
}

// parseSendGridSend reads one mail for each personalization.
func parseSendGridSend(r *requestParser) {
	body, shared := r.parseJSONBody(), &messageBuilder{parser: r}
	shared.addMailboxes(roleFrom, body.getMember("from"))
	shared.addMailboxes(roleReplyTo, body.getMember("reply_to"))
	shared.addMailboxes(roleReplyTo, body.getMember("reply_to_list"))
	shared.setSubject(body.getMember("subject"))
	shared.addHeaderMap(body.getMember("headers"))
	shared.addTemplate(body.getMember("template_id"))
	shared.addSubstitutions(body.getMember("sections"))
	shared.addSettings(body, "categories", "custom_args", "batch_id", "asm", "ip_pool_name")
	body.markScalarsUsed("send_at")
	parseSendGridContent(shared, body)
	parseSendGridSettings(shared, body.getMember("mail_settings"), body.getMember("tracking_settings"))

	for _, p := range body.getMember("personalizations").getElements() {
		d := r.startMessageFrom(shared)
		if sender := p.getMember("from"); sender != nil {
			d.addScannedText(mime.HeaderText, "replaced sender", strings.Join(d.addressesByRole[roleFrom], ", "))
			d.addressesByRole[roleFrom] = nil
			d.addMailboxes(roleFrom, sender)
		}
		d.addMailboxes(roleTo, p.getMember("to"))
		d.addMailboxes(roleCc, p.getMember("cc"))
		d.addMailboxes(roleBcc, p.getMember("bcc"))
		d.setSubject(p.getMember("subject"))
		d.addHeaderMap(p.getMember("headers"))
		if data := p.getMember("dynamic_template_data"); data != nil {
			d.addVariables(data)
			d.placeholderPrefixes = handlebarsDelimiters
		}
		// Substitutions are a legacy template's variables, but also rewrite inline content.
		if len(d.templates) > 0 && !d.hasInlineContent() {
			d.addVariables(p.getMember("substitutions"))
		} else {
			d.addSubstitutions(p.getMember("substitutions"))
		}
		d.addSettings(p, "custom_args")
		p.markScalarsUsed("send_at")
	}
	r.addFallbackMessage(shared)
}

func parseSendGridContent(builder *messageBuilder, body *node) {
	for _, content := range body.getMember("content").getElements() {
		value := content.getMember("value")
		switch kind := content.getMember("type").getString(); strings.ToLower(kind) {
		case "text/plain":
			builder.addText(value)
		case "text/html", "text/x-amp-html":
			builder.addHTML(value)
		default:
			builder.addAttachment("", kind, []byte(value.getString()))
		}
	}
	for _, a := range body.getMember("attachments").getElements() {
		builder.addBase64Attachment(a.getMember("filename"), a.getMember("type"), a.getMember("content"))
		builder.addSettings(a, "disposition", "content_id")
	}
}

// parseSendGridSettings parses the settings that add text or a recipient. It excludes spam_check.post_to_url, which sends a
// copy of the mail to a URL.
func parseSendGridSettings(builder *messageBuilder, mail, tracking *node) {
	for _, setting := range mail.getMembers() {
		if strings.HasPrefix(setting.key, "bypass_") || isOneOf(setting.key, "sandbox_mode|footer|bcc|spam_check", false) {
			setting.markScalarsUsed("enable", "threshold")
		}
	}
	builder.addAddresses(roleBcc, mail.getMember("bcc", "email"))
	subscription := tracking.getMember("subscription_tracking")
	for _, added := range []*node{mail.getMember("footer"), subscription} {
		builder.addText(added.getMember("text"))
		builder.addHTML(added.getMember("html"))
	}
	subscription.markScalarsUsed("enable")
	tracking.getMember("click_tracking").markScalarsUsed("enable", "enable_text")
	tracking.getMember("open_tracking").markScalarsUsed("enable")
	// The provider removes these tags from the text, which joins the adjacent text.
	builder.addSubstitutions(subscription.getMember("substitution_tag"))
	builder.addSubstitutions(tracking.getMember("open_tracking", "substitution_tag"))
	builder.addSettings(tracking, "ganalytics")
}
