package mime

import (
	"fmt"
	"strings"
	"testing"
)

// repeatWithIndex concatenates n copies of format, each formatted with its index.
func repeatWithIndex(n int, format string) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, format, i)
	}
	return out.String()
}

// buildPDF returns a PDF of 4 objects whose pageCount pages all run the same operators.
func buildPDF(pageCount int, operators string) string {
	return "%PDF-1.7\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n" +
		"2 0 obj <</Kids[" + strings.Repeat("<</Type/Page/Contents 4 0 R>>", pageCount) + "]>> endobj\n3 0 obj null endobj\n" +
		"4 0 obj <<>>\nstream\nBT " + operators + " ET\nendstream\nendobj\n%%EOF\n"
}

func TestReadEnforcesLimitBoundaries(t *testing.T) {
	readWithField := func(t *testing.T, field string) *Message { return mustRead(t, field+"\n\n"+testSecret) }
	readWithFile := func(t *testing.T, data string) *Message { return composeWithFile(t, "a", []byte(data)) }
	for _, c := range []struct {
		name                 string
		limit, farAboveLimit int
		reason               string
		inAttachment         bool
		read                 func(t *testing.T, n int) *Message
	}{
		{"encoded words", maxEncodedWords, 10 * maxEncodedWords, "encoded words", false, func(t *testing.T, n int) *Message {
			return readWithField(t, "X-Note: "+strings.Repeat("=?utf-8?q?a?= ", n))
		}},
		{"addresses", maxListEntries, 20 * maxListEntries, "addresses", false, func(t *testing.T, n int) *Message {
			return readWithField(t, "To: a@x.test"+repeatWithIndex(n-1, ",a%d@x.test"))
		}},
		{"type parameters", maxParams, 1000 * maxParams, "parameters", false, func(t *testing.T, n int) *Message {
			return readWithField(t, "Content-Type: text/plain"+repeatWithIndex(n, ";p%d=1"))
		}},
		{"disposition parameters", maxParams, 1000 * maxParams, "parameters", false, func(t *testing.T, n int) *Message {
			return readWithField(t, "Content-Disposition: inline"+repeatWithIndex(n, ";p%d=1"))
		}},
		{"archive depth", maxArchiveDepth, 25 * maxArchiveDepth, "nested", true, func(t *testing.T, n int) *Message {
			data := testSecret
			for range n {
				data = buildZip(t, "z", data)
			}
			return readWithFile(t, data)
		}},
		{"PDF pages", maxPDFPages, 50 * maxPDFPages, "pages", true, func(t *testing.T, n int) *Message {
			return readWithFile(t, buildPDF(n, "("+testSecret+")Tj"))
		}},
		{"PDF objects", maxPDFObjects, 3 * maxPDFObjects, "objects", true, func(t *testing.T, n int) *Message {
			return readWithFile(t, buildPDF(1, "("+testSecret+")Tj")+strings.Repeat("9 0 obj 1 endobj\n", n-4))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := c.read(t, c.limit)
			assertReadable(t, m)
			assertContains(t, joinVisibleText(m), testSecret)
			assertProblem(t, c.read(t, c.limit+1), c.reason, c.inAttachment)
			assertProblem(t, c.read(t, c.farAboveLimit), c.reason, c.inAttachment)
		})
	}
}

func TestPDFProcessingLimitIsCumulative(t *testing.T) {
	const megabytes = maxPDFProcessedBytes >> 20
	const belowLimit = megabytes - 8 // scanning for objects also consumes byte budget
	// Each page parses the same megabyte again.
	buildFileWithWork := func(n int) File {
		return File{Name: "a", Data: []byte(buildPDF(n, "("+testSecret+")Tj"+strings.Repeat(" ", 1<<20)))}
	}
	read := func(files ...File) *Message {
		m, err := Compose(MessageParts{Files: files})
		requireNoError(t, err)
		return m
	}
	m := read(buildFileWithWork(belowLimit))
	assertReadable(t, m)
	assertEqual(t, strings.Count(joinVisibleText(m), testSecret), belowLimit)
	assertProblem(t, read(buildFileWithWork(maxPDFPages)), "too complex", true)
	assertProblem(t, read(buildFileWithWork(megabytes/2+1), buildFileWithWork(megabytes/2+1)), "too complex", true)
}
