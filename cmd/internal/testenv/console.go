package testenv

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// FetchConsole sends a form to address, and returns the response's status, final URL and body.
func FetchConsole(t *testing.T, client *http.Client, method, address, token, form string) (status int, at *url.URL, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form))
	RequireNoError(t, err)
	request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Authorization": {"Bearer " + token}}
	response, err := client.Do(request)
	RequireNoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	RequireNoError(t, err)
	return response.StatusCode, response.Request.URL, string(data)
}
