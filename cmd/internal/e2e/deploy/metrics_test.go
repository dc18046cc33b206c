package deploy

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

func scrapeMetrics(s *testenv.Server) string {
	s.T.Helper()
	status, text := s.CallAPI("GET", "/metrics", "")
	if status != 200 {
		s.T.Fatalf("%d: %s", status, text)
	}
	return text
}

func parseMetricValue(t *testing.T, scraped, series string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(scraped, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatalf("no %s in:\n%s", series, scraped)
	}
	return value
}

func TestMetricsMatchLedger(t *testing.T) {
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "one", "Hello."), testenv.InternalRecipient), item.Sent)
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "two", "Hello."), testenv.ExternalRecipient)
	s.SMTPUpstream.Close()
	s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "three", "Hello again."), testenv.InternalRecipient)
	held := time.Now()

	scraped := scrapeMetrics(s)
	testenv.AssertContains(t, scraped,
		`outseal_records_total{type="MESSAGE_QUEUED"} 2`, `outseal_records_total{type="MESSAGE_SENT"} 1`,
		`outseal_records_total{type="SERVER_STARTED"} 1`, `outseal_records_total{type="EGRESS_VERIFICATION_FAILED"} 0`,
		`outseal_rules_fired_total{rule="new-recipient"} 1`, `outseal_messages{state="held"} 1`, "outseal_ready 1")
	if parseMetricValue(t, scraped, "outseal_disk_free_bytes") <= 0 {
		t.Error("no free space is reported")
	}
	for _, private := range []string{"@", "stranger", "default", "127.0.0.1"} {
		if strings.Contains(scraped, private) {
			t.Errorf("any agent can read %q in:\n%s", private, scraped)
		}
	}

	s.Kill()
	s.Start()
	waited := time.Since(held).Seconds()
	scraped = scrapeMetrics(s)
	testenv.AssertContains(t, scraped, `outseal_records_total{type="MESSAGE_HELD"} 0`, `outseal_messages{state="held"} 1`)
	if age := parseMetricValue(t, scraped, "outseal_oldest_hold_age_seconds"); age < waited || age > waited+600 {
		t.Errorf("the hold is %v s old, and the metric says %v", waited, age)
	}
}

func TestMetricsReportUpstreamOutage(t *testing.T) {
	s := testenv.NewServer(t, testenv.DefaultPolicy)
	s.SMTPUpstream.Close()
	s.Start()
	s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "one", "Hello."), testenv.InternalRecipient)
	testenv.WaitUntil(t, "the outage is recorded", func() bool { return len(s.ListRecords("--type", "upstream-down")) > 0 })
	scraped := scrapeMetrics(s)
	testenv.AssertContains(t, scraped, `outseal_messages{state="queued"} 1`)
	if parseMetricValue(t, scraped, "outseal_oldest_queued_age_seconds") <= 0 || parseMetricValue(t, scraped, `outseal_last_alert_timestamp_seconds{type="UPSTREAM_DOWN"}`) == 0 {
		t.Errorf("the outage does not show:\n%s", scraped)
	}
	s.Kill()
}

func TestMonitoringConfigUsesExistingMetrics(t *testing.T) {
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--anchor", t.TempDir())
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "one", "Hello."), testenv.ExternalRecipient)
	scraped, manual := scrapeMetrics(s), testenv.ReadTextFile(t, "../../../../docs/monitoring.md")
	dashboard := testenv.ReadTextFile(t, "../../../../configs/monitoring/dashboard.json")
	if !json.Valid([]byte(dashboard)) {
		t.Error("the dashboard is not JSON")
	}
	used, metric := dashboard+testenv.ReadTextFile(t, "../../../../configs/monitoring/alerts.yaml")+manual, regexp.MustCompile(`\b(outseal|process)_[a-z_]+`)
	for _, name := range metric.FindAllString(used, -1) {
		testenv.AssertContains(t, scraped, "# TYPE "+name+" ")
	}
	for _, name := range regexp.MustCompile(`outseal_\w+`).FindAllString(scraped, -1) {
		if !strings.Contains(manual, name) {
			t.Fatalf("the manual leaves out %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`type=~?\\?"([^"\\]+)`).FindAllStringSubmatch(used, -1) {
		pattern, found := regexp.MustCompile("^("+match[1]+")$"), 0
		for _, known := range chain.Types {
			if pattern.MatchString(string(known)) {
				found++
			}
		}
		if found <= strings.Count(match[1], "|") {
			t.Errorf("%s names a record type that does not exist", match[1])
		}
	}
}
