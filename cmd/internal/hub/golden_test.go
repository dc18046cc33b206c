package hub

import (
	"reflect"
	"regexp"
	"testing"

	"github.com/outseal/outseal/ledger/golden"
)

func TestRosterMatchesGolden(t *testing.T) {
	golden.CheckJSON(t, "testdata/roster.txtar", map[string]reflect.Type{ledgerListHeaderLine: reflect.TypeFor[Ledger]()})
}

func TestMetricNamesMatchGolden(t *testing.T) {
	descriptorPattern := regexp.MustCompile(`^Desc\{fqName: "(\w+)".*variableLabels: (\{.*\})\}$`)
	var lines []string
	for _, gauge := range gauges {
		lines = append(lines, descriptorPattern.ReplaceAllString(gauge.desc.String(), "$1$2"))
	}
	golden.CheckLines(t, "testdata/metrics.txt", lines)
}
