package store

import (
	"slices"
	"testing"
)

func TestFilterNumbersPlaceholdersAcrossConditions(t *testing.T) {
	var f Filter
	if clause := f.BuildWhereClause(); clause != "true" {
		t.Errorf("empty filter: clause = %q", clause)
	}
	f.AddCondition("a = ?", "?")
	f.AddCondition("NOT b")
	f.AddCondition("c BETWEEN ? AND ?", 1, 2)
	if clause := f.BuildWhereClause(); clause != "true AND a = $1 AND NOT b AND c BETWEEN $2 AND $3" || !slices.Equal(f.Args, []any{"?", 1, 2}) {
		t.Errorf("clause = %q, args = %v", clause, f.Args)
	}
}

func TestSanitizeTextReturnsValidColumnText(t *testing.T) {
	for input, expected := range map[string]string{"": "", "a\x00b": "ab", "a\xffb": "ab", "abcdef": "abcd", "abcé": "abc"} {
		if actual := SanitizeText(input, 4); actual != expected {
			t.Errorf("SanitizeText(%q, 4) = %q, expected %q", input, actual, expected)
		}
	}
}

func TestRedactAddressesRemovesEveryAddress(t *testing.T) {
	if actual := RedactAddresses("from <a@x.example> to b@y.example failed"); actual != "from (an address) to (an address) failed" {
		t.Errorf("redacted text = %q", actual)
	}
}
