package htmltext

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/html"
)

const maxTokenBytes = 8 << 20 // bytes in one tag, comment or run of text

// Tokenizer reads HTML, and Office XML too, in bounded time and memory.
type Tokenizer struct {
	*html.Tokenizer
	// Remaining is the unconsumed source. At the end it starts at a truncated tag or an oversized token, if any.
	Remaining  string
	IsXML      bool
	needsReset bool
}

// ReadToken reads a token. If isRawText is set, tags inside a script or similar element are text.
func (t *Tokenizer) ReadToken(isRawText bool) html.TokenType {
	if t.Tokenizer == nil || t.needsReset && !isRawText && t.Err() == nil {
		t.Tokenizer, t.needsReset = html.NewTokenizer(strings.NewReader(t.Remaining)), false
		t.SetMaxBuf(maxTokenBytes)
		t.AllowCDATA(t.IsXML)
	}
	if !isRawText {
		t.NextIsNotRawText()
	}
	kind := t.Next()
	if kind != html.ErrorToken {
		t.Remaining = t.Remaining[len(t.Raw()):]
	}
	// Every tag clears a table as large as the longest attribute list so far, so reset after a long tag.
	t.needsReset = t.needsReset || kind != html.TextToken && len(t.Raw()) > 1024
	return kind
}

// CheckLimit returns an error if t stopped at a token longer than maxTokenBytes.
func (t *Tokenizer) CheckLimit() error {
	if errors.Is(t.Err(), html.ErrBufferExceeded) {
		return fmt.Errorf("a tag or run of text is longer than %d MB", maxTokenBytes>>20)
	}
	return nil
}
