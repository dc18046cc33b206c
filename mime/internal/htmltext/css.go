package htmltext

import (
	"slices"
	"strconv"
	"strings"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/css"
)

type cssToken struct {
	kind         css.TokenType
	text         string // with escapes decoded
	followsSpace bool
}

// cssParser groups tokens into rules and declarations in one pass, without recursion.
type cssParser struct {
	lexer     *css.Lexer
	remaining string
	tokens    []cssToken
}

func newCSSParser(source string) *cssParser {
	return &cssParser{lexer: css.NewLexer(parse.NewInputString(source)), remaining: source, tokens: make([]cssToken, 0, 8)}
}

var closingBrackets = map[css.TokenType]css.TokenType{
	css.FunctionToken: css.RightParenthesisToken, css.LeftParenthesisToken: css.RightParenthesisToken,
	css.LeftBracketToken: css.RightBracketToken, css.LeftBraceToken: css.RightBraceToken,
}

// readUntil fills p.tokens up to a terminator outside brackets, and returns that terminator, or ErrorToken at EOF. Above
// maxTokens it keeps only the last two tokens, which may be "!important".
func (p *cssParser) readUntil(terminators ...css.TokenType) css.TokenType {
	const maxTokens = 32
	var expectedBrackets []css.TokenType
	p.tokens = p.tokens[:0]
	for followsSpace := false; ; {
		kind, raw := p.lexer.Next()
		text := p.remaining[:len(raw)]
		p.remaining = p.remaining[len(raw):]
		switch depth := len(expectedBrackets); {
		case kind == css.ErrorToken, depth == 0 && slices.Contains(terminators, kind):
			return kind
		case kind == css.WhitespaceToken, kind == css.CommentToken:
			followsSpace = followsSpace || kind == css.WhitespaceToken
			continue
		case depth > 0 && kind == expectedBrackets[depth-1]:
			expectedBrackets = expectedBrackets[:depth-1]
		case closingBrackets[kind] != 0:
			expectedBrackets = append(expectedBrackets, closingBrackets[kind])
		}
		if len(p.tokens) == maxTokens {
			p.tokens = slices.Delete(p.tokens, maxTokens-2, maxTokens-1)
		}
		p.tokens, followsSpace = append(p.tokens, cssToken{kind, decodeCSSEscapes(text), followsSpace}), false
	}
}

// decodeCSSEscapes implements CSS Syntax section 4.3.7, which the lexer does not implement.
func decodeCSSEscapes(text string) string {
	if len(text) < 2 || !strings.Contains(text, `\`) {
		return text
	}
	var decoded strings.Builder
	for text != "" {
		before, escape, _ := strings.Cut(text, `\`)
		decoded.WriteString(before)
		digits := escape[:min(len(escape), 6)]
		length := len(digits) - len(strings.TrimLeft(digits, "0123456789abcdefABCDEF"))
		if code, err := strconv.ParseInt(escape[:length], 16, 32); err != nil {
			length = min(len(escape), 1)
			decoded.WriteString(escape[:length])
		} else {
			decoded.WriteRune(rune(code))
			if length < len(escape) && isSpace(escape[length]) {
				length++
			}
		}
		text = escape[length:]
	}
	return decoded.String()
}

// readDeclarations adds declarations to s with the given priority, until one of terminators other than
// a semicolon or an opening brace. Nested rules are skipped.
func (p *cssParser) readDeclarations(s *style, priority uint32, terminators ...css.TokenType) {
	for end := css.SemicolonToken; end != css.ErrorToken && end != css.RightBraceToken; {
		end = p.readUntil(terminators...)
		if end == css.LeftBraceToken {
			p.readUntil(css.RightBraceToken)
		} else if len(p.tokens) > 2 && p.tokens[0].kind == css.IdentToken && p.tokens[1].kind == css.ColonToken {
			s.addDeclaration(strings.ToLower(p.tokens[0].text), p.tokens[2:], priority)
		}
	}
}

// styleSheet holds rules whose selector is a tag, a class, an ID, or a tag with a class or ID.
// At-rules such as @media apply only on some screens and are skipped: their text counts as visible.
type styleSheet struct {
	rules     map[selector]style
	ruleCount uint32
}

type selector struct{ tag, class, id string }

func parseSelector(tokens []cssToken) (key selector, ok bool) {
	if len(tokens) == 0 || slices.ContainsFunc(tokens[1:], func(t cssToken) bool { return t.followsSpace }) {
		return key, false
	}
	if tokens[0].kind == css.IdentToken {
		key.tag, tokens = strings.ToLower(tokens[0].text), tokens[1:]
	}
	if len(tokens) == 1 && tokens[0].kind == css.HashToken {
		key.id, tokens = tokens[0].text[1:], nil
	} else if len(tokens) == 2 && tokens[0].text == "." && tokens[1].kind == css.IdentToken {
		key.class, tokens = tokens[1].text, nil
	}
	return key, len(tokens) == 0
}

func (sheet *styleSheet) addRules(source string) {
	if sheet.rules == nil {
		sheet.rules = map[selector]style{}
	}
	p := newCSSParser(source)
	for selectors := map[selector]bool{}; p.remaining != ""; {
		end := p.readUntil(css.CommaToken, css.SemicolonToken, css.LeftBraceToken)
		tokens := slices.DeleteFunc(p.tokens, func(t cssToken) bool { return t.kind == css.CDOToken || t.kind == css.CDCToken })
		if len(tokens) > 0 && tokens[0].kind == css.AtKeywordToken {
			if end == css.LeftBraceToken || end == css.CommaToken && p.readUntil(css.SemicolonToken, css.LeftBraceToken) == css.LeftBraceToken {
				p.readUntil(css.RightBraceToken)
			}
			continue
		}
		if key, ok := parseSelector(tokens); ok && len(selectors) < maxStyleRules {
			selectors[key] = true
		}
		if end != css.LeftBraceToken {
			continue
		}
		var declared style
		sheet.ruleCount++
		p.readDeclarations(&declared, min(sheet.ruleCount, tagSpecificity-1), css.SemicolonToken, css.LeftBraceToken, css.RightBraceToken)
		for key := range selectors {
			if declared != (style{}) && len(sheet.rules) < maxStyleRules {
				merged := sheet.rules[key]
				merged.merge(declared, 0)
				sheet.rules[key] = merged
			}
		}
		selectors = map[selector]bool{}
	}
}

// applyRules merges into s the rules that match an element.
func (sheet *styleSheet) applyRules(s *style, tagName, classes, id string) {
	if len(sheet.rules) == 0 {
		return
	}
	s.merge(sheet.rules[selector{tag: tagName}], tagSpecificity)
	for class := range strings.FieldsSeq(classes) {
		s.merge(sheet.rules[selector{class: class}], classSpecificity)
		s.merge(sheet.rules[selector{tag: tagName, class: class}], tagSpecificity|classSpecificity)
	}
	if id != "" {
		s.merge(sheet.rules[selector{id: id}], idSpecificity)
		s.merge(sheet.rules[selector{tag: tagName, id: id}], tagSpecificity|idSpecificity)
	}
}
