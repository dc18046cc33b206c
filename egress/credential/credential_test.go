package credential

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/mime/mailapi"
)

var (
	testFormat    = mailapi.LookupByHost("api.agentmail.to")
	testLocations = testFormat.CredentialLocations()
	testOrigin    = upstream.Origin{UsesTLS: true, Host: "mail.test", Port: 443}
)

func TestSplitAndJoinRequestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pairs := rapid.SliceOfN(rapid.SampledFrom([]string{
			"api_key=PRIVATE", "api_%6Bey=PRIVATE", "access_token=PRIVATE", "a=1;api_key=PRIVATE", "ApiKey=PRIVATE", "alt=json", "x=%7e+", "flag",
		}), 1, 5).Draw(t, "query")
		name := rapid.SampledFrom([]string{"X-Payment", "Authorization", "Cookie", "X-Gateway-Key", "X-Amz-Date"}).Draw(t, "header")
		stored, credential := SplitRequest(&upstream.Request{
			Origin: testOrigin, Method: http.MethodPost, Target: "/send?" + strings.Join(pairs, "&"),
			Header: http.Header{name: {"PRIVATE"}, "X-Unknown": {"PRIVATE"}, "Content-Type": {"text/plain"}},
		}, testFormat)
		if text, _ := json.Marshal(stored); strings.Contains(string(text), "PRIVATE") {
			t.Fatalf("stored %s", text)
		}
		joined, err := JoinRequest(&stored, credential)
		actual := strings.Split(strings.TrimPrefix(joined.Target, "/send?"), "&")
		slices.Sort(actual)
		slices.Sort(pairs)
		if err != nil || !slices.Equal(actual, pairs) || joined.Header.Get(name) != "PRIVATE" || len(joined.Header) != 2 {
			t.Fatalf("joined as %+v, %v", joined, err)
		}
	})
}

func TestSplitStoresProviderHeadersOnlyForTheirFormat(t *testing.T) {
	for name, host := range map[string]string{
		"On-Behalf-Of": "api.sendgrid.com", "X-Mailgun-On-Behalf-Of": "api.mailgun.net", "X-Anchormailbox": "graph.microsoft.com",
		"X-Batch-Validation": "api.resend.com", "X-Goog-User-Project": "gmail.googleapis.com", "X-Upload-Content-Type": "gmail.googleapis.com",
	} {
		for format, expected := range map[*mailapi.Format]string{mailapi.LookupByHost(host): "value", testFormat: ""} {
			stored, _ := SplitRequest(&upstream.Request{Origin: testOrigin, Header: http.Header{name: {"value"}}}, format)
			if actual := stored.Header.Get(name); actual != expected {
				t.Errorf("format %s stored %s as %q, expected %q", format.Name(), name, actual, expected)
			}
		}
	}
}

func TestCopyReusableKeepsOnlyCredentialParameters(t *testing.T) {
	_, credential := SplitRequest(&upstream.Request{Origin: testOrigin, Target: "/?api_key=1&api_key=1;to=eve&author=eve"}, testFormat)
	if reusable := credential.CopyReusable(testLocations); !slices.Equal(reusable.QueryParameters, []string{"api_key=1"}) {
		t.Errorf("reusable parameters are %v", reusable.QueryParameters)
	}
}

func TestInjectSkipsTracePlaintextAndOtherHosts(t *testing.T) {
	injectors := Injectors{"mail.test": &StaticHeader{Header: "Api-Key", Secret: func() (string, error) { return "real", nil }}}
	for _, c := range []struct {
		origin           upstream.Origin
		method, expected string
	}{
		{testOrigin, http.MethodPost, "real"},
		{testOrigin, http.MethodTrace, ""},
		{upstream.Origin{Host: "mail.test", Port: 443}, http.MethodPost, ""},
		{upstream.Origin{UsesTLS: true, Host: "other.mail.test", Port: 443}, http.MethodPost, ""},
	} {
		req := &upstream.Request{Origin: c.origin, Method: c.method, Header: http.Header{}}
		if err := injectors.Inject(t.Context(), req, testLocations); err != nil || req.Header.Get("Api-Key") != c.expected {
			t.Errorf("%s %s: header is %v, error is %v", c.method, c.origin, req.Header, err)
		}
	}
}
