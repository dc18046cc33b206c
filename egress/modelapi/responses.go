package modelapi

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/outseal/outseal/egress/calls"
)

type responsesItem struct {
	Type, ID, Role, Name                string
	CallID                              string `json:"call_id"`
	Arguments, Input, Action, Operation json.RawMessage
	Content, Summary, Output            json.RawMessage
}

// toToolCall requires call_id, which results reference. Hosted tools have only an id.
func (item responsesItem) toToolCall() (calls.ToolCall, bool) {
	kind, isCall := strings.CutSuffix(item.Type, "_call")
	call := calls.ToolCall{ID: cmp.Or(item.CallID, item.ID), Name: cmp.Or(item.Name, kind), IsHosted: item.CallID == ""}
	for _, value := range []json.RawMessage{item.Operation, item.Action, item.Input, item.Arguments} {
		if len(value) > 0 {
			call.Arguments = normalizeArguments(value)
		}
	}
	return call, isCall
}

type responsesReply struct {
	ID, Model, Status string
	Output            []responsesItem
	Error             struct{ Message string }
	Usage             struct {
		Input        *int64        `json:"input_tokens"`
		Output       *int64        `json:"output_tokens"`
		InputDetail  openAIDetails `json:"input_tokens_details"`
		OutputDetail openAIDetails `json:"output_tokens_details"`
	}
}

// addResponsesEvent reads complete items and ignores delta events.
func addResponsesEvent(b *replyBuilder, data []byte) bool {
	event := decodeLenient[struct {
		responsesReply
		Type     string
		Item     responsesItem
		Response responsesReply
	}](data)
	reply := event.Response
	switch event.Type {
	case "response.output_item.done":
		addResponsesItem(b, event.Item)
		return false
	case "response.created":
		b.mergeMetadata(reply.ID, reply.Model, "")
		return false
	case "":
		reply = event.responsesReply
	case "response.completed", "response.incomplete", "response.failed":
	default:
		return false
	}
	b.mergeMetadata(reply.ID, reply.Model, reply.Status)
	b.Error = reply.Error.Message
	u := reply.Usage
	b.mergeUsage(calls.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.InputDetail.Cached, ReasoningTokens: u.OutputDetail.Reasoning})
	if len(b.toolCalls)+b.text.Len()+b.reasoning.Len() == 0 {
		for _, item := range reply.Output {
			addResponsesItem(b, item)
		}
	}
	return true
}

func addResponsesItem(b *replyBuilder, item responsesItem) {
	if call, ok := item.toToolCall(); ok {
		b.startToolCall(blockKey{}, call)
	} else if item.Type == "reasoning" {
		b.reasoning.WriteString(extractText(item.Summary) + extractText(item.Content))
	} else {
		b.text.WriteString(extractText(item.Content))
	}
}

func parseResponsesContextEntries(turn json.RawMessage) []ContextEntry {
	item := decodeLenient[responsesItem](turn)
	call, isCall := item.toToolCall()
	switch {
	case isCall && len(item.Output) > 0:
		return []ContextEntry{{Role: RoleAssistant, ToolCall: &call}, {Role: RoleTool, SourceCall: call, Text: extractText(item.Output)}}
	case isCall:
		return []ContextEntry{{Role: RoleAssistant, ToolCall: &call}}
	case strings.HasSuffix(item.Type, "_output"):
		return []ContextEntry{{Role: RoleTool, SourceCall: calls.ToolCall{ID: item.CallID}, Text: extractText(item.Output)}}
	case item.Type == "reasoning":
		return nil
	}
	return []ContextEntry{{Role: parseRole(item.Role), Text: extractText(item.Content)}}
}
