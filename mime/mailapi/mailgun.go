package mailapi

import (
	"net/http"
	"strings"
)

const mailgunOptions = "tag|dkim|secondary-dkim|secondary-dkim-public|deliverytime|deliver-within|deliverytime-optimize-period|" +
	"time-zone-localize|testmode|tracking|tracking-clicks|tracking-opens|tracking-pixel-location-top|require-tls|" +
	"skip-verification|sending-ip|sending-ip-pool"

var mailgunFormat = &Format{
	name:  "mailgun",
	hosts: []string{"api.mailgun.net", "api.eu.mailgun.net"},
	// Stored messages have hosts such as storage-us-east4.api.mailgun.net.
	isRegionalHost: func(host string) bool {
		return strings.HasSuffix(host, ".api.mailgun.net") || strings.HasPrefix(host, "storage") && strings.HasSuffix(host, ".mailgun.net")
	},
	storedHeaders: []string{"X-Mailgun-On-Behalf-Of"},
	credentials:   authorizationHeaderOnly,
	routes: []route{
		{method: postMethod, path: "v3/*/messages|messages.mime", parse: parseMailgunSend},

		{method: readMethods, path: "v3/domains/*/messages/*", parseInbound: parseMailgunInbound},
		{method: readMethods, path: "v3/domains/*/messages/*/**"},
		{method: readMethods, path: "v3/*/events|stats|tags|bounces|unsubscribes|complaints|templates/**"},
		{method: readMethods, path: "v3/lists/**"},
		{method: readMethods, path: "v3|v4/domains"},
		{method: readMethods, path: "v3|v4/domains/*"},

		{method: postMethod, path: "v3/domains/*/messages/*", parse: parseMailgunSend, opaqueReason: reasonStoredForward},
		{method: writeMethods, path: "v3/routes|forwards|lists/**", opaqueReason: reasonMailRule},
	},
	buildHeldResponse: func(_ *operation, id string) Response {
		return newJSONResponse(http.StatusOK, `{"id":%s,"message":"Queued. Thank you."}`, id)
	},
	buildRefusedResponse: func(_ *operation, reason string) Response {
		return newJSONResponse(http.StatusForbidden, `{"message":%s}`, reason)
	},
	idKeys: []string{"id"},
}

func parseMailgunSend(r *requestParser) {
	d, fields := r.startMessage(), r.parseForm()
	d.placeholderPrefixes = []string{"%recipient"}
	seenFields := map[string]bool{}
	var perRecipient *node
	for _, field := range fields {
		if parseMailgunListField(d, field) {
			continue
		}
		// A repeated field, or a file in place of text, stays unused.
		name := field.key
		if seenFields[name] || field.isFile && name != "message" {
			continue
		}
		seenFields[name] = true
		if name == "recipient-variables" {
			perRecipient = field.node
		} else {
			parseMailgunField(d, field.node)
		}
	}
	d.addEncodedVariables(perRecipient)
	if perRecipient != nil && d.isRaw {
		// A transfer encoding could hide the placeholders.
		d.addProblem(perRecipient.formatLocation(), reasonProviderSubstitution)
	}
	if len(d.templates) > 0 {
		d.placeholderPrefixes = append(d.placeholderPrefixes, handlebarsDelimiters...)
	}
}

// parseMailgunListField parses the repeatable fields, written as name or name[0].
func parseMailgunListField(builder *messageBuilder, field formField) bool {
	name, index, _ := strings.Cut(field.key, "[")
	if index != "" && strings.TrimLeft(index, "0123456789") != "]" {
		return false
	}
	switch {
	case field.isFile && (name == "attachment" || name == "inline"):
		field.getString()
		builder.addAttachment(field.filename, field.mediaType, field.raw)
	case field.isFile:
		return false
	case name == "to":
		builder.addAddresses(roleTo, field.node)
	case name == "cc":
		builder.addAddresses(roleCc, field.node)
	case name == "bcc":
		builder.addAddresses(roleBcc, field.node)
	case name == "o:tag":
		builder.addSetting(field.node)
	default:
		return false
	}
	return true
}

func parseMailgunField(builder *messageBuilder, n *node) {
	prefix, name, _ := strings.Cut(n.key, ":")
	switch {
	case n.key == "from":
		builder.addAddresses(roleFrom, n)
	case n.key == "subject":
		builder.setSubject(n)
	case n.key == "text":
		builder.addText(n)
	case n.key == "html", n.key == "amp-html":
		builder.addHTML(n)
	case n.key == "message" && builder.parser.op.path[len(builder.parser.op.path)-1] == "messages.mime":
		builder.setRawMessage([]byte(n.getString()))
	case n.key == "template":
		builder.addTemplate(n)
	case n.key == "t:variables", equalASCII(n.key, "h:X-Mailgun-Variables", true):
		builder.addEncodedVariables(n)
	case prefix == "v":
		builder.addVariables(n)
	case prefix == "h":
		builder.addHeader(name, n.getString())
	case prefix == "o" && isOneOf(name, mailgunOptions, false), prefix == "t" && isOneOf(name, "version|text", false):
		builder.addSetting(n)
	}
}
