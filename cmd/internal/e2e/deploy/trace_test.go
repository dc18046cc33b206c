package deploy

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestTraceparentIsPropagatedToRecords(t *testing.T) {
	const valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	proxy := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: s.Addresses["http"]})}
	defer proxy.CloseIdleConnections()
	for i, c := range []struct {
		values   []string
		expected string
	}{
		{[]string{valid}, valid},
		{[]string{valid, valid}, ""},
		{[]string{valid + "-" + testenv.ExternalRecipient}, ""},
		{[]string{strings.ToUpper(valid)}, ""},
		{[]string{strings.Replace(valid, "577", "x@y", 1)}, ""},
		{[]string{"00-" + strings.Repeat("0", 32) + valid[35:]}, ""},
	} {
		var header []string
		for _, value := range c.values {
			header = append(header, "traceparent: "+value)
		}
		s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, fmt.Sprint(i), "Hello.", header...), testenv.ExternalRecipient)
		response, err := proxy.RoundTrip(&http.Request{URL: &url.URL{Scheme: "http", Host: "unlisted.test"}, Header: http.Header{"Traceparent": c.values}})
		testenv.RequireNoError(t, err)
		response.Body.Close()
		for _, recordType := range []string{"held", "request-refused"} {
			if actual := s.ListRecords("--type", recordType)[i].Traceparent; actual != c.expected {
				t.Errorf("%q gave a %s record with %q", c.values, recordType, actual)
			}
		}
	}
}
