package htmltext

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/mazznoer/csscolorparser"
	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/css"
)

// The indexes of the properties in a style. Each property from opacityProperty onward suffices to remove an element.
const (
	colorProperty = iota
	backgroundProperty
	displayProperty
	fontSizeProperty
	visibilityProperty
	whiteSpaceProperty
	overflowProperty
	heightProperty
	maxHeightProperty
	widthProperty
	maxWidthProperty
	opacityProperty
	leftProperty
	rightProperty
	topProperty
	textIndentProperty
	marginLeftProperty
	marginTopProperty
	clipProperty
	clipPathProperty
	transformProperty
	propertyCount
)

var propertyIndexes = map[string]int{
	"color": colorProperty, "background": backgroundProperty, "background-color": backgroundProperty, "background-image": backgroundProperty,
	"display": displayProperty, "font": fontSizeProperty, "font-size": fontSizeProperty, "visibility": visibilityProperty,
	"white-space": whiteSpaceProperty, "overflow": overflowProperty, "overflow-x": overflowProperty, "overflow-y": overflowProperty,
	"height": heightProperty, "max-height": maxHeightProperty, "width": widthProperty, "max-width": maxWidthProperty,
	"opacity": opacityProperty, "left": leftProperty, "right": rightProperty, "top": topProperty, "text-indent": textIndentProperty,
	"margin-left": marginLeftProperty, "margin-top": marginTopProperty, "clip": clipProperty, "clip-path": clipPathProperty, "transform": transformProperty,
}

// propertyValue is a color, or one of the constants below. Zero means inherited.
type propertyValue uint32

const (
	valueHidden propertyValue = iota + 1
	valueVisible
	valueInline
	valueBlock
	valuePreformatted
)

// The bits of a cascade priority. The lower bits hold the rule's position; HTML attributes have priority 0.
const (
	tagSpecificity uint32 = 1 << (27 + iota)
	classSpecificity
	idSpecificity
	inlinePriority
	importantPriority
)

type declaration struct {
	value    propertyValue
	priority uint32
}

// style holds the highest-priority declaration of each property that affects visibility.
type style [propertyCount]declaration

func (s *style) merge(other style, specificity uint32) {
	for i, d := range other {
		if d.priority != 0 && d.priority|specificity >= s[i].priority {
			s[i] = declaration{d.value, d.priority | specificity}
		}
	}
}

// addDeclaration ignores an invalid value, as browsers do, so that it cannot override a valid one.
func (s *style) addDeclaration(name string, tokens []cssToken, priority uint32) {
	index, ok := propertyIndexes[name]
	if !ok {
		return
	}
	if n := len(tokens) - 2; n > 0 && tokens[n].kind == css.DelimToken && tokens[n].text == "!" && strings.EqualFold(tokens[n+1].text, "important") {
		tokens, priority = tokens[:n], priority|importantPriority
	}
	if value, ok := parsePropertyValue(name, index, tokens); ok && priority >= s[index].priority {
		s[index] = declaration{value, priority}
	}
}

func parsePropertyValue(name string, index int, tokens []cssToken) (value propertyValue, ok bool) {
	const offScreenPixels = -500
	text := tokens[0].text
	for _, token := range tokens[1:] {
		text += " " + token.text
	}
	text = strings.ToLower(text)
	isGlobalKeyword := text == "inherit" || text == "initial" || text == "unset" || text == "revert"
	switch index {
	case colorProperty:
		return propertyValue(parseColor(text)), true
	case backgroundProperty:
		c := parseColor(text)
		return propertyValue(c), c != 0 && c != transparent
	case displayProperty:
		switch text {
		case "inline", "inline-block", "contents":
			return valueInline, true
		case "block", "flex", "grid", "list-item", "table", "table-row":
			return valueBlock, true
		case "inline-flex", "inline-grid", "inline-table", "Builder-root", "table-cell", "table-caption", "table-row-group", "table-header-group", "table-footer-group":
			return valueVisible, true
		}
		return toVisibilityValue(text == "none"), text == "none" || isGlobalKeyword
	case fontSizeProperty:
		return parseFontSize(tokens, name == "font" && !isGlobalKeyword)
	case visibilityProperty:
		return toVisibilityValue(text == "hidden" || text == "collapse"), text == "hidden" || text == "collapse" || text == "visible"
	case whiteSpaceProperty:
		if strings.HasPrefix(text, "pre") {
			return valuePreformatted, true
		}
		return 0, true
	case overflowProperty:
		return toVisibilityValue(text == "hidden" || text == "clip"), true
	case clipProperty, clipPathProperty, transformProperty:
		isEmpty := slices.Contains(emptyShapes, shapeNormalizer.Replace(text))
		return toVisibilityValue(isEmpty), isEmpty || text == "none" || text == "auto"
	}
	number, unit, ok := parseNumber(tokens[0])
	if !ok || len(tokens) > 1 {
		return valueVisible, isGlobalKeyword || index != opacityProperty && (text == "auto" || text == "none")
	}
	switch index {
	case opacityProperty:
		return toVisibilityValue(number <= 0.05 || unit == "%" && number <= 5), true
	case heightProperty, maxHeightProperty, widthProperty, maxWidthProperty:
		return toVisibilityValue(estimatePixels(number, unit) <= 1), true
	}
	return toVisibilityValue(estimatePixels(number, unit) <= offScreenPixels), true
}

var (
	emptyShapes     = []string{"rect(0000)", "rect(1111)", "inset(50%)", "inset(100%)", "circle(0)", "scale(0)", "scale(00)"}
	shapeNormalizer = strings.NewReplacer(" ", "", ",", "", "px", "")
)

func toVisibilityValue(isHidden bool) propertyValue {
	if isHidden {
		return valueHidden
	}
	return valueVisible
}

// parseFontSize finds the size in a font-size or font value. In the shorthand it follows
// any style, angle and numeric weight, and is valid only before a font family.
func parseFontSize(tokens []cssToken, isShorthand bool) (value propertyValue, ok bool) {
	const maxTinyPixels = 2
	for i, token := range tokens {
		isValid := isShorthand == (i < len(tokens)-1)
		number, unit, isNumber := parseNumber(token)
		switch keyword := strings.TrimLeft(strings.ToLower(token.text), "x-"); {
		case isShorthand && isNumber && (unit == "" && number != 0 || slices.Contains([]string{"deg", "grad", "rad", "turn"}, unit)):
		case isNumber && estimatePixels(number, unit) <= maxTinyPixels:
			return valueHidden, true
		case unit == "em", unit == "%", slices.Contains([]string{"smaller", "larger", "inherit", "unset"}, keyword):
			return 0, isValid
		case isNumber, slices.Contains([]string{"small", "medium", "large", "initial"}, keyword):
			return valueVisible, isValid
		case token.kind == css.FunctionToken:
			return valueVisible, true
		}
	}
	return 0, false
}

func parseNumber(token cssToken) (number float64, unit string, ok bool) {
	if token.kind != css.NumberToken && token.kind != css.PercentageToken && token.kind != css.DimensionToken {
		return 0, "", false
	}
	length := parse.Number([]byte(token.text))
	number, err := strconv.ParseFloat(token.text[:length], 64)
	return number, strings.ToLower(token.text[length:]), err == nil
}

func estimatePixels(number float64, unit string) float64 {
	switch unit {
	case "", "px", "pt":
		return number
	case "%":
		return number * 0.16
	case "in", "cm":
		return number * 64
	}
	return number * 16
}

// computedStyle is the state that an element inherits.
type computedStyle struct {
	color, background                            color
	isRemoved, hasIllegibleFontSize, isInvisible bool
}

func (c *computedStyle) applyStyle(s *style) {
	isHidden := func(d declaration) bool { return d.value == valueHidden }
	c.color, c.background = cmp.Or(color(s[colorProperty].value), c.color), cmp.Or(color(s[backgroundProperty].value), c.background)
	c.isRemoved = c.isRemoved || isHidden(s[displayProperty]) || slices.ContainsFunc(s[opacityProperty:], isHidden) ||
		isHidden(s[overflowProperty]) && slices.ContainsFunc(s[heightProperty:opacityProperty], isHidden)
	c.hasIllegibleFontSize = isHidden(s[fontSizeProperty]) || c.hasIllegibleFontSize && s[fontSizeProperty].value != valueVisible
	c.isInvisible = isHidden(s[visibilityProperty]) || c.isInvisible && s[visibilityProperty].value != valueVisible
}

func (c *computedStyle) isTextHidden() bool {
	return c.isRemoved || c.hasIllegibleFontSize || c.isInvisible || c.color.isIndistinguishableFrom(c.background)
}

// color is 0xRRGGBB with opaqueBit set, or a special value without it. Zero means inherited.
type color uint32

const (
	transparent  color = 1
	unknownColor color = 2 // an image, or an unsupported notation
	opaqueBit    color = 1 << 24

	black    = opaqueBit
	white    = opaqueBit | 0xffffff
	linkBlue = opaqueBit | 0x0000ee
)

// parseColor parses the lower-case CSS color s.
func parseColor(s string) color {
	const maxColorLength = 100
	if s == "" || s == "inherit" || s == "none" || s == "currentcolor" {
		return 0
	}
	c, err := csscolorparser.Parse(s[:min(len(s), maxColorLength)])
	if err != nil {
		return unknownColor
	}
	if c.A <= 0.05 {
		return transparent
	}
	red, green, blue, _ := c.Clamp().RGBA255()
	return opaqueBit | color(red)<<16 | color(green)<<8 | color(blue)
}

// isIndistinguishableFrom reports whether text of color c is illegible on background.
func (c color) isIndistinguishableFrom(background color) bool {
	if c&background&opaqueBit == 0 {
		return c == transparent
	}
	for shift := 0; shift < 24; shift += 8 {
		if d := int(c>>shift&0xff) - int(background>>shift&0xff); d > 12 || d < -12 {
			return false
		}
	}
	return true
}
