package modelapi

import (
	"encoding/json"
	"strings"

	"github.com/outseal/outseal/egress/calls"
)

type anthropicBlock struct {
	Type, ID, Name, Text, Thinking string
	Input                          json.RawMessage
	ToolUseID                      string `json:"tool_use_id"`
	Content, Source                json.RawMessage
}

func (block anthropicBlock) toToolCall() (calls.ToolCall, bool) {
	call := calls.ToolCall{ID: block.ID, Name: block.Name, Arguments: block.Input, IsHosted: block.Type != "tool_use"}
	return call, strings.HasSuffix(block.Type, "tool_use")
}

type anthropicMessage struct {
	ID, Model  string
	StopReason string `json:"stop_reason"`
	Content    []anthropicBlock
	Usage      struct {
		Input        *int64 `json:"input_tokens"`
		Output       *int64 `json:"output_tokens"`
		CacheRead    *int64 `json:"cache_read_input_tokens"`
		CacheWritten *int64 `json:"cache_creation_input_tokens"`
	}
}

func addAnthropicEvent(b *replyBuilder, data []byte) bool {
	event := decodeLenient[struct {
		anthropicMessage
		Type    string
		Index   int
		Message anthropicMessage
		Block   anthropicBlock `json:"content_block"`
		Delta   struct {
			Text, Thinking string
			JSON           string `json:"partial_json"`
			StopReason     string `json:"stop_reason"`
		}
	}](data)
	addBlock := func(index int, block anthropicBlock) {
		b.text.WriteString(block.Text)
		b.reasoning.WriteString(block.Thinking)
		if call, ok := block.toToolCall(); ok {
			b.startToolCall(blockKey{index: index}, call)
		}
	}
	for _, m := range []anthropicMessage{event.anthropicMessage, event.Message} {
		b.mergeMetadata(m.ID, m.Model, m.StopReason)
		b.mergeUsage(calls.Usage{InputTokens: m.Usage.Input, OutputTokens: m.Usage.Output, CacheReadTokens: m.Usage.CacheRead, CacheWriteTokens: m.Usage.CacheWritten})
		for i, block := range m.Content {
			addBlock(i, block)
		}
	}
	addBlock(event.Index, event.Block)
	addBlock(event.Index, anthropicBlock{Text: event.Delta.Text, Thinking: event.Delta.Thinking})
	if t := b.toolCallsByKey[blockKey{index: event.Index}]; t != nil {
		t.streamedArguments.WriteString(event.Delta.JSON)
	}
	b.mergeMetadata("", "", event.Delta.StopReason)
	return event.Type == "message_stop"
}

func parseAnthropicContextEntries(turn json.RawMessage) (list []ContextEntry) {
	m := decodeLenient[struct {
		Role    string
		Content json.RawMessage
	}](turn)
	for _, raw := range splitElements(m.Content) {
		block := decodeLenient[anthropicBlock](raw)
		if call, ok := block.toToolCall(); ok {
			list = append(list, ContextEntry{Role: RoleAssistant, ToolCall: &call})
		} else if block.ToolUseID != "" {
			list = append(list, ContextEntry{Role: RoleTool, SourceCall: calls.ToolCall{ID: block.ToolUseID}, Text: extractText(block.Content)})
		} else {
			list = append(list, ContextEntry{Role: parseRole(m.Role), Text: extractText(raw)})
		}
	}
	return list
}
