package htmltext

import (
	"fmt"
	"strings"
	"testing"
)

func assertVisibility(t *testing.T, source string, expected bool) {
	t.Helper()
	if actual := strings.Contains(formatSegments(Extract(source+markerText)), markerText); actual != expected {
		t.Errorf("%.120s: visible is %v, expected %v", source, actual, expected)
	}
}

func TestInlineStyleVisibility(t *testing.T) {
	for isVisible, styles := range map[bool][]string{
		false: {
			"font:normal 0px Arial", "font:italic small-caps 700 1px/20px a", "font:oblique 10deg 0 a", "font-size:1e-3px",
			"font-size:0;font:12px", "font-size:0;font-size:bogus", "font:bold 0 " + strings.Repeat("a,", 99) + "a!important;font-size:9px",
			"display:none !important;display:block", "display:none!/**/IMPORTANT;display:block", "display:none;display:bogus",
			"display:none;display:block !bogus", "display:none;dis/**/play:block", "color:rgb(255/**/255/**/255)",
			`d\69 splay:n\6f ne`, `display:\none`, `font-size:0p\78`, `opacity:0;opacity:\31`,
			"content:'/*';display:none", "display:none;content:';display:block;'", "display:none;x:(];display:block;)",
			"background:url(/*);display:none",
		},
		true: {
			"font:1 14px Arial", "font:bold 14px/0 a", "font-size:0;font:bold medium a", "display:block!important;display:none",
			"display:none!important;display:block!important", "opacity:1!important;opacity:0", "left:-999px;left:auto",
			"dis/**/play:none", "/*;display:none;*/", "content:';display:none;'", "display:'none'",
		},
	} {
		for _, style := range styles {
			assertVisibility(t, `<p style="`+style+`">`, isVisible)
		}
	}
}

func TestStyleSheetVisibility(t *testing.T) {
	for isVisible, sheets := range map[bool][]string{
		false: {
			"p{display:none!important}#i{display:block}", ".a{display:none!important}.a{display:block}", ".a{color:#fff!important}",
			".b{display:block}.a{display:none}", "p.a{display:none}.b{display:block}", `.\61{display:none}`,
			"b{content:'{'}.a{display:none}", ".a{content:'}';display:none}", "b{content:'/*'}.a{display:none}",
			"@import 'a{';.a{display:none}", "<!-- .a{b{color:red}display:none} -->", "[x='@'],.a{display:none",
		},
		true: {
			".a{color:#fff}", "p{opacity:1!important}#i{opacity:0}", ".a{display:none}.b{display:block}", "b .a{display:none}",
			"p .a{display:none}", ".a{b{color:red;display:none;}}", "@media print{b{content:'}'}.a{display:none}}", ":not(b,.a,i){display:none}",
		},
	} {
		for _, sheet := range sheets {
			assertVisibility(t, "<style>"+sheet+"</style><p id=i class='a b' style='color:red'>", isVisible)
		}
	}
}

// Quadratic parsing of these inputs would exceed the test timeout.
func TestLargeStyleSheetsParseInLinearTime(t *testing.T) {
	for _, unit := range []string{"(", "{", "a,", "/* ", `\6`, "'\n", "url(", "a{top:0}", "-", "1e"} {
		assertVisibility(t, "<style>p{display:none}"+strings.Repeat(unit, 1<<20/len(unit))+"</style><p>", false)
	}
}

func TestStyleSheetRuleLimit(t *testing.T) {
	for _, ruleCount := range []int{maxStyleRules, maxStyleRules + 1, 25 * maxStyleRules} {
		var rules strings.Builder
		for i := range ruleCount - 1 {
			fmt.Fprintf(&rules, ".c%d{display:none}", i)
		}
		assertVisibility(t, "<style>"+rules.String()+".last{display:none}</style><p class=last>", ruleCount > maxStyleRules)
	}
}
