package modelapi

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"github.com/outseal/outseal/egress/calls"
)

type geminiFunction struct {
	ID, Name       string
	Args, Response json.RawMessage
	WillContinue   bool
	PartialArgs    []partialArg
}

// partialArg is one argument value or string fragment in a Vertex stream.
type partialArg struct {
	JSONPath               string
	StringValue            *string
	NumberValue, BoolValue json.RawMessage
}

type geminiPart struct {
	Text                           string
	Thought                        bool
	FunctionCall, FunctionResponse *geminiFunction
	// Requests may also be in snake case.
	SnakeCall     *geminiFunction `json:"function_call"`
	SnakeResponse *geminiFunction `json:"function_response"`
}

type geminiCollector struct {
	// streamingCall is the tool call whose arguments are incomplete.
	streamingCall    *toolCallBuilder
	partialArguments *argNode
}

func (c *geminiCollector) addEvent(b *replyBuilder, data []byte) bool {
	chunk := decodeLenient[struct {
		ResponseID, ModelVersion string
		Candidates               []struct {
			Index        int
			Content      struct{ Parts []geminiPart }
			FinishReason string
		}
		PromptFeedback struct{ BlockReason string }
		UsageMetadata  struct{ PromptTokenCount, CandidatesTokenCount, ThoughtsTokenCount, CachedContentTokenCount *int64 }
	}](data)
	b.mergeMetadata(chunk.ResponseID, chunk.ModelVersion, chunk.PromptFeedback.BlockReason)
	u := chunk.UsageMetadata
	b.mergeUsage(calls.Usage{InputTokens: u.PromptTokenCount, OutputTokens: u.CandidatesTokenCount, ReasoningTokens: u.ThoughtsTokenCount, CacheReadTokens: u.CachedContentTokenCount})
	for _, candidate := range chunk.Candidates {
		b.mergeMetadata("", "", candidate.FinishReason)
		for _, part := range candidate.Content.Parts {
			switch {
			case part.FunctionCall != nil:
				c.addCall(b, part.FunctionCall)
			case candidate.Index != 0:
			case part.Thought:
				b.reasoning.WriteString(part.Text)
			default:
				b.text.WriteString(part.Text)
			}
		}
	}
	return false
}

func (c *geminiCollector) addCall(b *replyBuilder, f *geminiFunction) {
	if c.streamingCall == nil || f.Name != "" && f.Name != c.streamingCall.Name {
		c.streamingCall, c.partialArguments = b.startToolCall(blockKey{}, calls.ToolCall{ID: f.ID, Name: f.Name, Arguments: f.Args}), &argNode{}
	}
	for _, arg := range f.PartialArgs {
		c.partialArguments.setValue(pathSegmentPattern.FindAllStringSubmatch(arg.JSONPath, maxPathSegments), arg)
	}
	if f.WillContinue {
		return
	}
	if len(c.partialArguments.members) > 0 {
		c.streamingCall.Arguments = c.partialArguments.encodeValue()
	}
	c.streamingCall = nil
}

const maxPathSegments = 32

// pathSegmentPattern matches a name, quoted name or index in a JSONPath (RFC 9535).
var pathSegmentPattern = regexp.MustCompile(`\.([^.\[]+)|\[['"](.*?)['"]\]|\[(\d+)\]`)

// argNode is a value that is built from partialArgs.
type argNode struct {
	members  map[string]*argNode
	elements []*argNode
	text     *strings.Builder
	literal  json.RawMessage
}

func (n *argNode) setValue(path [][]string, arg partialArg) {
	switch {
	case len(path) == 0 && arg.StringValue != nil:
		n.text = cmp.Or(n.text, new(strings.Builder))
		n.text.WriteString(*arg.StringValue)
	case len(path) == 0:
		n.literal = arg.NumberValue
		if len(n.literal) == 0 {
			n.literal = arg.BoolValue
		}
	case path[0][3] != "":
		index, _ := strconv.Atoi(path[0][3]) // An index that overflows int appends one element.
		if index >= len(n.elements) {
			index, n.elements = len(n.elements), append(n.elements, &argNode{})
		}
		n.elements[index].setValue(path[1:], arg)
	default:
		name := path[0][1] + path[0][2]
		if n.members == nil {
			n.members = map[string]*argNode{}
		}
		n.members[name] = cmp.Or(n.members[name], &argNode{})
		n.members[name].setValue(path[1:], arg)
	}
}

func (n *argNode) encodeValue() json.RawMessage {
	switch {
	case n.members != nil:
		members := jsonObject{}
		for name, member := range n.members {
			members[name] = member.encodeValue()
		}
		return encodeJSON(members)
	case n.elements != nil:
		var elements []json.RawMessage
		for _, element := range n.elements {
			elements = append(elements, element.encodeValue())
		}
		return encodeJSON(elements)
	case n.text != nil:
		return encodeJSON(n.text.String())
	}
	return encodeJSON(n.literal)
}

func parseGeminiContextEntries(turn json.RawMessage) (list []ContextEntry) {
	content := decodeLenient[struct {
		Role  string
		Parts json.RawMessage
	}](turn)
	for _, raw := range splitElements(content.Parts) {
		part := decodeLenient[geminiPart](raw)
		if f := cmp.Or(part.FunctionCall, part.SnakeCall); f != nil {
			list = append(list, ContextEntry{Role: RoleAssistant, ToolCall: &calls.ToolCall{ID: f.ID, Name: f.Name, Arguments: normalizeArguments(f.Args)}})
		} else if f := cmp.Or(part.FunctionResponse, part.SnakeResponse); f != nil {
			list = append(list, ContextEntry{Role: RoleTool, SourceCall: calls.ToolCall{ID: f.ID, Name: f.Name}, Text: string(f.Response)})
		} else if !part.Thought {
			list = append(list, ContextEntry{Role: parseRole(content.Role), Text: part.Text})
		}
	}
	return list
}
