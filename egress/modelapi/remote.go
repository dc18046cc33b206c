package modelapi

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"net/url"
	"slices"
	"strings"
)

// RemoteTool is a tool server that the provider would call for the agent.
type RemoteTool struct {
	// URL is empty for a connector or tunnel, which the provider identifies by ID.
	URL, ID string
}

var (
	// toolFields contain tool definitions.
	toolFields = []string{"tools", "addedtools", "definition", "add", "replace", "transport"}
	// userDataFields contain JSON with agent-defined field names, so a nested "server_url" is not a tool server.
	userDataFields = []string{
		"parameters", "parametersjsonschema", "inputschema", "outputschema", "schema", "jsonschema", "responseschema",
		"responsejsonschema", "inputexamples", "args", "arguments", "result", "structuredcontent", "metadata",
		"attributes", "labels", "promptvariables", "requestmetadata",
	}
)

func isUserData(parent, field string) bool {
	switch parent + "." + field {
	case "content.input", "content.item", "content.sample", "content.json", "tooluse.input", "functionresponse.response", "prompt.variables":
		return true
	}
	return slices.Contains(userDataFields, field)
}

// FindRemoteTools returns the servers that a JSON request references at any depth, since each API nests them differently. It
// delays the request, so it makes one pass and decodes only names.
func FindRemoteTools(body []byte) ([]RemoteTool, error) { return scanRemoteTools(body, nil) }

// scanRemoteTools searches the members named by rootFields, or all if that is nil.
func scanRemoteTools(body []byte, rootFields []string) ([]RemoteTool, error) {
	var found []RemoteTool
	d := newDecoder(body)
	err := forEachMember(d, func(name string) error {
		if rootFields != nil && !slices.Contains(rootFields, normalizeFieldName(name)) {
			return d.SkipValue()
		}
		return collectRemoteTools(d, "", normalizeFieldName(name), &found)
	})
	return found, cmp.Or(err, requireEOF(d))
}

// FindRemoteToolsInFile finds the tool servers in an upload, which may be a batch with a request on each line.
func FindRemoteToolsInFile(body []byte) (found []RemoteTool) {
	const minLineBytes = len(`{"tools":{"url":""}}`)
	for line := range bytes.Lines(body) {
		if len(line) >= minLineBytes && HasObjectPrefix(line) {
			tools, _ := scanRemoteTools(line, batchFields) // Not every line of a file is a request.
			found = append(found, tools...)
		}
	}
	return found
}

// HasObjectPrefix reports whether data starts with "{" after white space or a BOM.
func HasObjectPrefix(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(data, "\uFEFF \t\r\n"), []byte("{"))
}

// Name returns the server's origin or ID. The rest of the URL is omitted, since it may contain a key.
func (t RemoteTool) Name() string {
	u, err := url.Parse(strings.TrimSpace(t.URL))
	switch {
	case t.URL == "":
		return t.ID
	case err != nil:
		return maskedCredential
	}
	return u.Scheme + "://" + u.Host
}

func collectRemoteTools(d *jsontext.Decoder, parent, field string, found *[]RemoteTool) error {
	switch kind := d.PeekKind(); {
	case kind == '"' && (isServerURL(parent, field) || isServerID(parent, field)):
		value, err := d.ReadToken()
		if err != nil {
			return err
		}
		tool := RemoteTool{URL: value.String()}
		if isServerID(parent, field) {
			tool = RemoteTool{ID: tool.URL}
		}
		if tool != (RemoteTool{}) {
			*found = append(*found, tool)
		}
		return nil
	case isUserData(parent, field):
	case kind == '[':
		return forEachElement(d, func() error { return collectRemoteTools(d, parent, field, found) })
	case kind == '{':
		return forEachMember(d, func(name string) error { return collectRemoteTools(d, field, normalizeFieldName(name), found) })
	}
	_, err := d.ReadValue()
	return err
}

func isServerURL(parent, field string) bool {
	switch field {
	case "serverurl", "mcpserverurl":
		return true
	case "tokenendpoint":
		return parent == "refresh"
	case "url":
		return parent == "mcpservers" || parent == "streamablehttptransport" || slices.Contains(toolFields, parent)
	}
	return parent == "externalapi" && field == "endpoint" || parent == "webhookconfig" && field == "uris"
}

func isServerID(parent, field string) bool {
	return (field == "connectorid" || field == "tunnelid") && slices.Contains(toolFields, parent)
}
