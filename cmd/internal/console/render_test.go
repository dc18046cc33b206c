package console

import (
	"maps"
	"slices"
	"testing"

	"github.com/jba/templatecheck"
)

func (page pageTemplate[V]) checkTypes(t *testing.T) string {
	t.Helper()
	if err := templatecheck.CheckHTML(loadTemplates()[string(page)].Lookup("layout"), pageData[V]{}); err != nil {
		t.Errorf("page %s: %v", page, err)
	}
	return string(page)
}

func TestTemplatesMatchViewTypes(t *testing.T) {
	checked := []string{
		accountPage.checkTypes(t), ssoCallbackPage.checkTypes(t), controlsPage.checkTypes(t), errorPage.checkTypes(t), ledgerPage.checkTypes(t),
		signInLinkPage.checkTypes(t), messagePage.checkTypes(t), decisionResultsPage.checkTypes(t), overviewPage.checkTypes(t), queuePage.checkTypes(t),
		bulkReviewPage.checkTypes(t), searchPage.checkTypes(t), signInPage.checkTypes(t), provenancePage.checkTypes(t),
	}
	if expected := slices.Sorted(maps.Keys(loadTemplates())); !slices.Equal(checked, expected) {
		t.Errorf("checked the pages %q, expected %q", checked, expected)
	}
}
