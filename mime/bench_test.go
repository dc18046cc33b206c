package mime

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"mime/quotedprintable"
	"strings"
	"testing"
)

func generateText(size int) string {
	words := strings.Fields("thanks for your order we have looked into the delivery and will be in touch about next steps, tomorrow.")
	random := rand.New(rand.NewPCG(1, uint64(size)))
	var out strings.Builder
	for line := 0; out.Len() < size; {
		out.WriteString(words[random.IntN(len(words))])
		if out.Len()-line > 68 {
			line = out.Len()
			out.WriteByte('\n')
		} else {
			out.WriteByte(' ')
		}
	}
	return out.String()
}

// generateNewsletter returns HTML that is about half markup, with a different link in every row.
func generateNewsletter(size int) string {
	var out strings.Builder
	out.WriteString(`<!DOCTYPE html><html><head><style>.note{color:#666;font-size:12px}</style></head><body><table width="600">`)
	for i := 0; out.Len() < size; i++ {
		fmt.Fprintf(&out, "<tr><td style=\"padding:8px;font-family:Arial,sans-serif;color:#333333\"><p>%s <b>Order&nbsp;%d</b></p>\n"+
			"<p class=\"note\"><a href=\"https://shop.example/orders/%[2]d?a=1&amp;b=2\">Details</a></p></td></tr>\n", generateText(150+i%50), i)
	}
	return out.String() + "</table></body></html>"
}

func encodeQuotedPrintable(b *testing.B, s string) string {
	b.Helper()
	var out bytes.Buffer
	writeAndClose(b, quotedprintable.NewWriter(&out), s)
	return quotedPrintableHeader + "\n" + out.String()
}

func BenchmarkRead(b *testing.B) {
	const (
		header     = testHeader + "Date: Sat, 02 Jan 2027 10:00:00 +0000\nMessage-ID: <1.2@corp.example>\nMIME-Version: 1.0\n"
		htmlHeader = "Content-Type: text/html; charset=utf-8\n"
		large      = 8 << 20
	)
	plain := buildPlainTextHeader("utf-8")
	for _, c := range [][2]string{
		{"plain-4KB", plain + "\n" + generateText(3850)},
		{"alternative-4KB", buildMultipart("b0undary", plain+encodeQuotedPrintable(b, generateText(1200)), htmlHeader+encodeQuotedPrintable(b, generateNewsletter(2200)))},
		{"plain-8MB", plain + "\n" + generateText(large)},
		{"qp-8MB", plain + encodeQuotedPrintable(b, strings.ReplaceAll(generateText(large), "ou", "öü"))},
		{"html-8MB", htmlHeader + "\n" + generateNewsletter(large)},
		{"csv-8MB", buildAttachment("a.csv", generateText(large))},
	} {
		payload := Canonicalize([]byte(header + c[1]))
		b.Run(c[0], func(b *testing.B) {
			b.SetBytes(int64(len(payload)))
			b.ReportAllocs()
			for b.Loop() {
				if m, err := Read(payload); err != nil || len(m.Unreadable) > 0 {
					b.Fatal(m.Unreadable, err)
				}
			}
		})
	}
}

func BenchmarkCanonicalize(b *testing.B) {
	payload := Canonicalize([]byte(testHeader + "\n" + generateText(4000)))
	b.SetBytes(int64(len(payload)))
	for b.Loop() {
		Canonicalize(payload)
	}
}
