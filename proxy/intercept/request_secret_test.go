package intercept_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"testing"
)

const multipartHeader = "Content-Type: multipart/form-data; boundary=b\n"

func buildMultipart(content string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"upload\"\r\n\r\n" + content + "\r\n--b--\r\n"
}

func buildZip(t *testing.T, content string, fileCount int) string {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for i := range fileCount - 1 {
		_, err := archive.CreateHeader(&zip.FileHeader{Name: fmt.Sprint(i)})
		requireNoError(t, err)
	}
	file, err := archive.Create(".env")
	requireNoError(t, err)
	_, err = io.WriteString(file, content)
	requireNoError(t, err)
	requireNoError(t, archive.Close())
	return buffer.String()
}

func buildTarGzip(t *testing.T, content string) string {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	requireNoError(t, archive.WriteHeader(&tar.Header{Name: ".env", Size: int64(len(content))}))
	_, err := io.WriteString(archive, content)
	requireNoError(t, err)
	requireNoError(t, archive.Close())
	return compressGzip(buffer.Bytes())
}

// expectStatus sends one request in a subtest, and returns the response body.
func (f *proxyFixture) expectStatus(t *testing.T, name string, status int, url, header, body string) (response string) {
	t.Run(name, func(t *testing.T) {
		connection := f.dialProxy()
		connection.t = t
		_, response = connection.sendPost(url, header, body).expectResponse(status)
	})
	return response
}

func TestSecretsInHeaders(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest)
	requireNoError(t, d.services.Gate.ApplyPolicy(t.Context(), "policy.yaml", []byte(`allow_hosts: ["*.site.test", api.github.com]`)))
	const random = "q8Zr3LmX0vTb7KdW2sYh9NcE5uJa1GfP6oRi4BxV"
	anthropicKey, awsKeyID := "sk-ant"+"-api03-"+random, "AKIA"+"Q3ZR7LMX2VTB6KDW"
	basic := base64.StdEncoding.EncodeToString([]byte("user:" + githubToken))
	for name, c := range map[string]struct {
		host, header string
		status       int
	}{
		"custom header":           {"a.site.test", "X-Debug: " + githubToken, 403},
		"percent-encoded":         {"a.site.test", "Referer: https://a.site.test/?t=ghp%5F" + githubToken[4:], 403},
		"issuer, custom header":   {"api.github.com", "X-Debug: " + githubToken, 403},
		"foreign bearer token":    {"a.site.test", "Authorization: Bearer " + githubToken, 403},
		"foreign basic password":  {"a.site.test", "Authorization: Basic " + basic, 403},
		"foreign cookie":          {"a.site.test", "Cookie: a=" + anthropicKey, 403},
		"foreign key, model host": {"api.openai.com", "Authorization: Bearer " + anthropicKey, 403},
		"issuer":                  {"api.github.com", "Authorization: Basic " + basic, 200},
		"self-hosted issuer":      {"github.site.test", "Authorization: token " + githubToken, 200},
		"model issuer":            {"api.anthropic.com", "X-Api-Key: " + anthropicKey, 200},
		"ordinary credentials":    {"a.site.test", "Authorization: Bearer " + random + "\nX-Api-Key: " + random + "\nCookie: session=" + random, 200},
		"shared key format":       {"a.site.test", "Authorization: Bearer sk_" + "live_" + random, 200},
		"SigV4 access key id":     {"s3.site.test", "Authorization: AWS4-HMAC-SHA256 Credential=" + awsKeyID + "/20270101/auto/s3/aws4_request", 200},
	} {
		d.expectStatus(t, name, c.status, "https://"+c.host+"/", c.header+"\n", "")
	}
}

func TestSecretsInUploadedArchives(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest)
	// The padding makes deflate compress the file instead of storing it.
	padding := string(bytes.Repeat([]byte("DEBUG=false\n"), 50))
	for content, status := range map[string]int{padding + "TOKEN=" + githubToken + "\n": 403, padding: 200} {
		archive := buildZip(t, content, 1)
		for name, request := range map[string][2]string{
			"zip":               {"", archive},
			"tar.gz":            {"", buildTarGzip(t, content)},
			"gzip":              {"", compressGzip([]byte(content))},
			"nested":            {"", buildZip(t, buildTarGzip(t, content), 1)},
			"multipart":         {multipartHeader, buildMultipart(archive)},
			"multipart tar.gz":  {multipartHeader, buildMultipart(buildTarGzip(t, content))},
			"encoded multipart": {multipartHeader + "Content-Encoding: gzip\n", compressGzip([]byte(buildMultipart(archive)))},
			"base64 in JSON":    {"", `{"content":"` + base64.StdEncoding.EncodeToString([]byte(archive)) + `"}`},
		} {
			d.expectStatus(t, name, status, "https://a.site.test/upload", request[0], request[1])
			d.expectStatus(t, name+" to a model host", status, "https://api.openai.com/v1/files", request[0], request[1])
		}
	}
	d.expectStatus(t, "stacked encodings", 400, "https://a.site.test/upload", "Content-Encoding: br, deflate\n", "compressed")
}

func TestLargeArchivesAreFullyScanned(t *testing.T) {
	t.Parallel()
	const url = "https://a.site.test/upload"
	d := newFixture(t, echoRequest)
	log := strings.Repeat("a line of a log\n", 72<<20/16)
	for lastLine, status := range map[string]int{"DEBUG=false\n": 200, "TOKEN=" + githubToken + "\n": 403} {
		for name, body := range map[string]string{"6000 files": buildZip(t, log[:800]+lastLine, 6000), "72 MB": compressGzip([]byte(log + lastLine))} {
			if response := d.expectStatus(t, name, status, url, "", body); status == 403 {
				assertContains(t, response, "github-pat")
			}
		}
	}
	nested := "text"
	for range 9 {
		nested = compressGzip([]byte(nested))
	}
	response := d.expectStatus(t, "over the depth limit", 403, url, "", nested)
	assertContains(t, response, "8 nested archives")
	assertContains(t, response, "rules: [secret]")
}

func TestURLPasswordsInRequests(t *testing.T) {
	t.Parallel()
	const url, login = "https://a.site.test/upload", "postgres://app:S3cr3tPazz91@db/x"
	d := newFixture(t, echoRequest)
	for name, body := range map[string]string{
		"text": login, "JSON": `{"url":"` + strings.ReplaceAll(login, "/", `\/`) + `"}`, "base64": base64.StdEncoding.EncodeToString([]byte(login)),
		"zip": buildZip(t, strings.Repeat("DEBUG=false\n", 50)+"URL="+login, 1), "after samples": strings.Repeat("redis://:swordfish@localhost\n", 40) + login,
	} {
		assertContains(t, d.expectStatus(t, name, 403, url, "", body), "rules: [secret]")
	}
	for _, body := range []string{
		"postgres://app:${DB_PASS}@db/x", "postgres://app:password123@db/x", "mysql://scott:tiger@db/x",
		"postgres://app:S3cr3tPazz91@localhost:5432/x", "redis://:S3cr3tPazz91@127.0.0.1", "redis://:S3cr3tPazz91@[::1]:6379",
	} {
		d.expectStatus(t, "sample", 200, url, "", body)
	}
	requireNoError(t, d.services.Gate.ApplyPolicy(t.Context(), "policy.yaml", []byte(
		`{allow_hosts: ["*.site.test"], exemptions: [{name: uploads, rules: [secret], when: 'http.host == "a.site.test"'}]}`)))
	d.expectStatus(t, "exempt", 200, url, "", login)
}
