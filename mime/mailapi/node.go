package mailapi

import (
	"fmt"
	"slices"
	"strings"
)

type nodeKind uint8

const (
	nullNode nodeKind = iota
	stringNode
	// scalarNode is a number or a boolean.
	scalarNode
	// bytesNode is an array of numbers, kept whole because it may be a file.
	bytesNode
	objectNode
	arrayNode
)

// node is a value of a JSON body or a form. A nil node is an absent value.
//
// Accessors mark a node as used only when it has the type they expect, so a
// format needs no error handling: whatever is left unused gets reported.
type node struct {
	kind   nodeKind
	isUsed bool
	// foldCase makes lookups ignore letter case.
	foldCase bool
	key      string
	text     string
	// raw is the value's source text in the body, without a string's quotes.
	raw      []byte
	parent   *node
	children []*node
}

func (n *node) addChild(child *node) {
	child.parent = n
	n.children = append(n.children, child)
}

// getMembers returns an object's members.
func (n *node) getMembers() []*node {
	if n == nil || n.kind != objectNode {
		return nil
	}
	n.isUsed = true
	return n.children
}

// getMember follows keys through nested objects.
func (n *node) getMember(keys ...string) *node {
	for _, key := range keys {
		members := n.getMembers()
		index := slices.IndexFunc(members, func(member *node) bool { return equalASCII(member.key, key, n.foldCase) })
		if index < 0 || members[index].kind == nullNode {
			return nil
		}
		n = members[index]
	}
	return n
}

// getElements returns an array's elements.
func (n *node) getElements() []*node {
	if n == nil || n.kind != arrayNode {
		return nil
	}
	n.isUsed = true
	return n.children
}

// getElementsOrSelf returns an array's elements, or else the value alone.
func (n *node) getElementsOrSelf() []*node {
	if n == nil || n.kind == arrayNode {
		return n.getElements()
	}
	return []*node{n}
}

func (n *node) getString() string {
	if n == nil || n.kind != stringNode {
		return ""
	}
	n.isUsed = true
	return n.text
}

// getScalar returns a string, number or boolean as text.
func (n *node) getScalar() string {
	if n != nil && n.kind == scalarNode {
		n.isUsed = true
		return n.text
	}
	return n.getString()
}

// markScalarsUsed marks boolean, number and time members as used. They are too short to need scanning.
func (n *node) markScalarsUsed(keys ...string) {
	const maxFlagBytes = len("2006-01-02T15:04:05.000000+07:00")
	for _, key := range keys {
		if v := n.getMember(key); v != nil && (v.kind == scalarNode || v.kind == stringNode && len(v.text) <= maxFlagBytes &&
			(isOneOf(v.text, "true|false|yes|no", true) || strings.Trim(v.text, "0123456789-:.+TZ") == "")) {
			v.isUsed = true
		}
	}
}

// markIdentifiersUsed marks members that contain an id or label, or an array of them, as used.
func (n *node) markIdentifiersUsed(keys ...string) {
	for _, key := range keys {
		for _, name := range n.getMember(key).getElementsOrSelf() {
			name.getString()
		}
	}
}

// markUsed marks n and its descendants as used.
func (n *node) markUsed() {
	n.walk(func(n *node) bool {
		n.isUsed = true
		return true
	})
}

// flattenToText marks n and its descendants as used, and returns them as "key: value" lines.
func (n *node) flattenToText() string {
	var b strings.Builder
	n.walk(func(n *node) bool {
		n.isUsed = true
		n.writeText(&b)
		return true
	})
	return b.String()
}

func (n *node) writeText(b *strings.Builder) {
	if n.key != "" {
		b.WriteString(n.key)
		b.WriteString(": ")
	}
	if n.kind == bytesNode {
		b.Write(n.raw)
	}
	b.WriteString(n.text)
	if n.key != "" || n.kind < objectNode {
		b.WriteByte('\n')
	}
}

// walk calls visit for n, and recurses into its children if visit returns true.
func (n *node) walk(visit func(*node) bool) {
	if n != nil && visit(n) {
		for _, child := range n.children {
			child.walk(visit)
		}
	}
}

// isEmpty reports whether n is absent or has no content.
func (n *node) isEmpty() bool {
	return n == nil || n.text == "" && len(n.children) == 0 && n.kind != bytesNode
}

// formatLocation returns the field path of n for display.
func (n *node) formatLocation() string {
	path := ""
	for ; n != nil; n = n.parent {
		if n.key != "" {
			path = fmt.Sprintf(".%.60s%s", n.key, path)
		}
	}
	if path == "" {
		return "request body"
	}
	return fmt.Sprintf("field %.200q", path[1:])
}

// reportUnusedFields reports the values that no format used and finds the
// credentials among them. It returns the rest as text if the body's escapes
// could hide something in them from a scan.
func (r *requestParser) reportUnusedFields() string {
	var text strings.Builder
	explained, escaped := r.op.route.opaqueReason != "", false
	for _, root := range r.roots {
		root.walk(func(n *node) bool {
			if n.isUsed || n.kind == nullNode {
				return n.isUsed
			}
			if !explained && len(r.problems) < maxProblems {
				r.addProblem(n.formatLocation(), "is unknown, repeated or not in the expected form, so its effect on the mail cannot be seen")
			}
			n.walk(func(n *node) bool {
				if isCredentialName(n.key) || n.parent == root && slices.Contains(r.op.format.credentials.Query, n.key) {
					r.markCredential(n)
					return false
				}
				escaped = escaped || n.kind == stringNode && string(n.raw) != n.text
				n.writeText(&text)
				return true
			})
			return false
		})
	}
	if !escaped {
		return ""
	}
	return sanitizeUTF8(text.String())
}
