package mailapi_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/mime/mailapi"
)

func buildJSONArray(n int, item string) string {
	return "[" + strings.Repeat(item+",", n-1) + item + "]"
}

func TestParseEnforcesCountLimits(t *testing.T) {
	for _, c := range []struct {
		unit    string
		limit   int
		request func(n int) mailapi.Request
	}{
		{"levels of nesting", 64, func(n int) mailapi.Request {
			return newPostRequest(sendgridSendURL, strings.Repeat("[", n)+strings.Repeat("]", n))
		}},
		{"levels of nesting", 64, func(n int) mailapi.Request {
			return newPostRequest(sendgridSendURL, strings.Repeat(`{"a":`, n)+"1"+strings.Repeat("}", n))
		}},
		{"levels of nesting", 64, func(n int) mailapi.Request {
			return newPostRequest(sendgridSendURL, `{"data":[1,`+strings.Repeat("[", n-2)+strings.Repeat("]", n-2)+"]}")
		}},
		{"values", 500_000, func(n int) mailapi.Request { return newPostRequest(sendgridSendURL, buildJSONArray(n-1, "1")) }},
		{"recipients", 25_000, func(n int) mailapi.Request {
			return newPostRequest(resendAPI+"/emails", `{"to":`+buildJSONArray(n, `"a@x.test"`)+"}")
		}},
		{"mails", 10_000, func(n int) mailapi.Request {
			return newPostRequest(resendAPI+"/emails/batch", buildJSONArray(n, `{"to":"a@x.test"}`))
		}},
		{"requests in a batch", 10_000, func(n int) mailapi.Request {
			return newPostRequest(graphAPI+"/$batch", `{"requests":`+buildJSONArray(n, `{"id":"1","method":"GET","url":"/me/messages"}`)+"}")
		}},
		{"parts", 10_000, func(n int) mailapi.Request {
			return newFormDataRequest(mailgunAPI+"/messages", slices.Repeat([]string{buildFormField("to", "a@x.test")}, n)...)
		}},
		{"headers, bodies and files shared", 1000, func(n int) mailapi.Request {
			return newPostRequest(sendgridSendURL, `{"content":`+buildJSONArray(n, `{"type":"text/plain","value":"a"}`)+`,"personalizations":[{},{}]}`)
		}},
	} {
		t.Run(c.unit, func(t *testing.T) {
			mustParse(t, c.request(c.limit))
			for _, n := range []int{c.limit + 1, 10 * c.limit} {
				req := c.request(n)
				call, err := mailapi.LookupByHost(req.URL.Host).Parse(req)
				if !errors.Is(err, mailapi.ErrLimit) || !strings.Contains(err.Error(), fmt.Sprint(c.limit, " ", c.unit)) ||
					call.BuildRefusedResponse("no").Status != http.StatusForbidden {
					t.Errorf("with %d: %v", n, err)
				}
			}
		})
	}
}

func TestParseReturnsErrLimit(t *testing.T) {
	personalizations := strings.Repeat(`{"to":[{"email":"a@x.test"}]},`, 999) + "{}"
	for name, req := range map[string]mailapi.Request{
		"decompression": newPostRequest(sendgridSendURL, strings.Repeat(compressGzip(strings.Repeat(" ", 1<<20)), 65), "Content-Encoding: gzip"),
		"together":      newPostRequest(sendgridSendURL, `{"subject":"`+strings.Repeat("s", 1<<20)+`","personalizations":[`+personalizations+`]}`),
		"500000 values": newPostRequest(resendAPI+"/new", strings.Repeat("secret::\n", 500_001), "Content-Type: text/plain"),
		"10000 mails":   newPostRequest(graphAPI+"/$batch", `{"other":1,"requests":[`+strings.Repeat(`{"method":"POST","url":"x"},`, 10_000)+"{}]}"),
		"resumable":     newPostRequest(gmailUploadURL+"?uploadType=resumable", "{}"),
		"one piece":     newRequest("PUT "+gmailUploadURL+"?upload_id=1", "To: a", "Content-Range: bytes 0-4/9"),
	} {
		call, err := mailapi.LookupByHost(req.URL.Host).Parse(req)
		if !errors.Is(err, mailapi.ErrLimit) || !strings.Contains(err.Error(), name) || call.BuildRefusedResponse("no").Status != http.StatusForbidden {
			t.Errorf("%s: %v", name, err)
		}
	}
}
