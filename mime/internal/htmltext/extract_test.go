package htmltext

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// markerText is text that must be extracted from any position.
const markerText = "MARKER0123456789abcdefghij"

// formatSegments joins the visible text, with quoted segments in brackets.
func formatSegments(result Result) string {
	var texts []string
	for _, segment := range result.Segments {
		text := strings.TrimSpace(segment.Text)
		if segment.IsQuoted {
			text = "[" + text + "]"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, " ")
}

var renderingCases = map[string]string{
	"ref<b>und</b> ref<!-- x -->und r<wbr>ef</div>u<td>nd":          "refund refund refund",
	"ref<span hidden>x<p>y</p></span>u<i style=font-size:0>z</i>nd": "refund",
	"<div style='display:inline'>ref</div>und":                      "refund",
	"a \n  long\tline of  several words, to be read   whole":        "a long line of several words, to be read whole",
	"<p>a<p>b<br>c<div>d</div>e":                                    "a\n\nb\nc\n\nd\ne",
	"<table><tr><td>a<td>b<tr><td>c</table>":                        "a\tb\nc",
	"<pre>a  b\nc</pre>":                                            "a  b\nc",
	"&#114;e&#x66;und&nbsp;&euro;5 &amp;c 1 < 2 &bogus;":            "refund €5 &c 1 < 2 &bogus;",
	`<p>a full <a href="/x?a=1&amp;b&copy=2">ref</a>und</p>b`:       "a full refund\n/x?a=1&b&copy=2\n\nb",
	`get <img alt="50% off"> now, ref<img alt=x>und`:                "get 50% off now, refund\nx",
	`<a title="a>b">c</a><!-->d<!-- e --!>f`:                        "cdf",
	"<p hidden>a<p>b<ul><li hidden>c<li>d</ul>":                     "b\n\nd",
	"<div style='font-size:0'><p style='font-size:14px'>a":          "a",
	"<div style='background:#000'><font color=white>a":              "a",
	"<div style='background:url(x);color:#fff'>a":                   "a",
	"<style>@media print{.a{display:none}}</style><p class=a>a":     "a",
	"<p hidden style='display:block'>a":                             "a",
	"a<blockquote type=cite>b<p>c</blockquote>d":                    "a [b\n\nc] d",
	"a<div class='gmail_quote x'><div>b</div></div><blockquote>c":   "a [b] c",
}

func TestExtractRendersVisibleText(t *testing.T) {
	for source, expected := range renderingCases {
		if actual := formatSegments(Extract(source)); actual != expected {
			t.Errorf("%s: text is %q, expected %q", source, actual, expected)
		}
	}
}

func TestExtractSeparatesHiddenText(t *testing.T) {
	styledCases := []string{
		"<p hidden>@", "<template>@</template>", "<font color=#FFFFFE>@", "<table bgcolor=navy><td style='color:rgb(0, 0, 128)'>@",
		"<style>/* c */ p, .a.b, .h { display: none }</style><div class='g h'>@", "<b id=h>@</b>a<style>#h{opacity:0}</style>",
	}
	for _, style := range []string{
		"DISPLAY : None !important", "dis&#112;lay:/**/none", "visibility:hidden", "opacity:.0", "font-size:1px", "font:0/0 a",
		"color:transparent", "color:#0000", "color:white", "color:hsl(0, 0%, 100%)", "max-height:0;overflow:hidden", "position:absolute;left:-9999px",
		"text-indent:-100em", "clip:rect(0, 0, 0, 0)",
	} {
		styledCases = append(styledCases, `<div style="`+style+`"><b>@</b></div>`)
	}
	markupCases := []string{
		"<!-- @ -->", "<!-- @", "<?@?>", "<!DOCTYPE @>", "<script>'<p>@'</script>", "<style>@</style>", "<title>@</title>",
		"<p data-x='@'>", "<p @>", "<@>", "</@>", "</p @>", "<p title='@", "<input type=hidden value=@>",
		"<!--[if mso]>" + markerText[:5] + "<b>" + markerText[5:] + "<![endif]-->", "<p title='&#77;" + markerText[1:] + "'>",
	}
	for i, source := range append(styledCases, markupCases...) {
		result := Extract("visible" + strings.Replace(source, "@", markerText, 1))
		hidden := result.DisguisedText + result.Markup + strings.Join(result.ConditionalTexts, "")
		if strings.Contains(formatSegments(result), markerText) || !strings.Contains(hidden, markerText) || (result.DisguisedText != "") != (i < len(styledCases)) {
			t.Errorf("%s: %+v", source, result)
		}
	}
}

func TestExtractReportsExcessiveNesting(t *testing.T) {
	result := Extract(strings.Repeat("<div>", 2*maxHTMLDepth) + markerText)
	if len(result.Errors) != 1 || !strings.Contains(result.Errors[0].Error(), "levels") || formatSegments(result) != markerText {
		t.Errorf("result is %+v, expected a nesting error and the marker", result)
	}
}

func TestExtractReportsOversizedToken(t *testing.T) {
	result := Extract("<p title='" + strings.Repeat("a", maxTokenBytes) + "'>" + markerText)
	if len(result.Errors) != 1 || !strings.Contains(result.Errors[0].Error(), "longer than") || !strings.Contains(result.Markup, markerText) {
		t.Errorf("errors are %v, expected a length error and the marker in Markup", result.Errors)
	}
}

func TestExtractContinuesAfterLongTag(t *testing.T) {
	attributes := strings.Repeat(" a", 1000)
	if actual := formatSegments(Extract("<b" + attributes + ">ref<script" + attributes + "><p>x</script><i>und")); actual != "refund" {
		t.Errorf("text is %q, expected refund", actual)
	}
}

func FuzzExtract(f *testing.F) {
	for source := range renderingCases {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		result := Extract(strings.ToValidUTF8(source, ""))
		if text := formatSegments(result) + result.DisguisedText + result.Markup; !utf8.ValidString(text) {
			t.Errorf("%q is not UTF-8", text)
		}
	})
}
