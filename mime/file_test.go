package mime

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/sha256"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"runtime"
	"strings"
	"testing"
)

func requireNoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func writeAndClose(t testing.TB, w io.WriteCloser, data string) {
	t.Helper()
	_, err := io.WriteString(w, data)
	requireNoError(t, err, w.Close())
}

// buildZip returns an archive of files, given as alternating names and contents.
func buildZip(t testing.TB, files ...string) string {
	t.Helper()
	var out bytes.Buffer
	z := zip.NewWriter(&out)
	for ; len(files) > 0; files = files[2:] {
		w, err := z.Create(files[0])
		requireNoError(t, err)
		_, err = io.WriteString(w, files[1])
		requireNoError(t, err)
	}
	requireNoError(t, z.Close())
	return out.String()
}

func buildGzip(t testing.TB, data string) string {
	t.Helper()
	var out bytes.Buffer
	writeAndClose(t, gzip.NewWriter(&out), data)
	return out.String()
}

func buildTar(t testing.TB, name, data string) string {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	requireNoError(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))}))
	writeAndClose(t, w, data)
	return out.String()
}

func buildPNG(t testing.TB) string {
	t.Helper()
	var out bytes.Buffer
	requireNoError(t, png.Encode(&out, image.NewGray(image.Rect(0, 0, 4, 4))))
	return out.String()
}

type fileCase struct{ name, data, expected string }

func buildReadableFiles(t testing.TB) []fileCase {
	t.Helper()
	buildOfficeFile := func(files ...string) string { return buildZip(t, append(files, "[Content_Types].xml", "<Types/>")...) }
	var compressed bytes.Buffer
	writeAndClose(t, zlib.NewWriter(&compressed), "two")
	return []fileCase{
		{"empty.bin", "", ""},
		{"a.csv", "a,b\r\n\xa35,2\r\n", "a,b\n\ufffd5,2"},
		{"wide.txt", "\xff\xfeh\x00i\x00", "hi"},
		{"a.ics", "BEGIN:VCALENDAR\r\nSUMMARY:ref\r\n und\\, now\\nok", "BEGIN:VCALENDAR\nSUMMARY:refund, now\nok"},
		{"a.json", `{"a":"\u0072efund\n\ud83d\ude00\\u \x"}`, "{\"a\":\"refund\n😀\\u \\x\"}"},
		{"a.xml", "<a>&#114;efund</a>", "<a>refund</a>"},
		{"page", "<html>ref<b>und", "refund"},
		{"saved", "MIME-Version: 1.0\n" + base64Header + "\naGk=", "hi"},
		{"text.png", "GIF89a is how this starts", "GIF89a is how this starts"},
		{"real.png", buildPNG(t), ""},
		{"zip.png", buildZip(t, "d/", "", "d/a.txt", "one", "b.zip", buildZip(t, "c", "two")), "one|two"},
		{"both.png", buildPNG(t) + buildZip(t, "a.txt", "one"), "one"},
		{"mac.zip", buildZip(t, "__MACOSX/._a", "\x00\x05\x16\x07\x00\x02"), ""},
		{"a.tar.gz", buildGzip(t, buildTar(t, "a.txt", "one")), "one"},
		{"smime.p7s", "\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\xa0\x80\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\x00\x00\xa0\x80", ""},
		{"der.p7s", "\x30\x82\x05\x6f\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\x30\x0b\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x82", ""},
		{"a.docx", buildOfficeFile("word/document.xml", `<w:p><w:r><w:t>ref</w:t></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>x</w:t></w:r>`+
			`<w:r><w:delText>y</w:delText><w:t>und &amp;</w:t><w:tab/><w:t>c</w:t></w:r></w:p><w:p><w:t>d</w:t></w:p>`), "refund &\tc\nd"},
		{"a.xlsx", buildOfficeFile("xl/worksheets/sheet1.xml", `<row><c t="s"><v>1</v></c><c><f>A1</f><v>500</v></c></row><row><c t="s"><v>0</v></c></row>`,
			"xl/sharedStrings.xml", `<sst><si><t>b</t></si><si><r><t>Ref</t></r><r><t>und</t></r></si></sst>`), "Refund\t500\nb"},
		{"a.pptx", buildOfficeFile("ppt/slides/slide1.xml", `<a:p><a:r><a:t>one</a:t></a:r></a:p>`, "ppt/media/a.png", buildPNG(t)), "one"},
		{"a.pdf", buildPDF(1, "(one)Tj") + "5 0 obj <</Type/EmbeddedFile/Filter/FlateDecode>>stream\n" + compressed.String() + "endstream endobj", "one|two"},
		{"a.odt", buildZip(t, "mimetype", "x", "content.xml", `<text:p>a<text:s/>ref<text:span>und</text:span></text:p>`), "a refund"},
	}
}

func TestReadExtractsTextFromSupportedFiles(t *testing.T) {
	for _, f := range buildReadableFiles(t) {
		t.Run(f.name, func(t *testing.T) {
			m := mustRead(t, testHeader+buildAttachment(f.name, f.data))
			assertReadable(t, m)
			assertEqual(t, joinVisibleText(m), f.expected)
			a := m.Attachments[0]
			assertEqual(t, fmt.Sprint(a.Name, a.Size, a.SHA256), fmt.Sprint(f.name, len(f.data), fmt.Sprintf("%x", sha256.Sum256([]byte(f.data)))))
		})
	}
}

func TestReadExtractsFileMetadataText(t *testing.T) {
	for _, data := range []string{
		buildPNG(t) + testSecret,
		buildPDF(1, "") + testSecret,
		buildPDF(1, "%"+testSecret+"\n"),
		buildPDF(1, "") + "5 0 obj <</Title(" + testSecret + ")>> endobj",
		buildZip(t, testSecret, "x"),
		buildZip(t, "a", "x") + testSecret,
		buildZip(t, "[Content_Types].xml", "", "docProps/core.xml", "<a>"+testSecret+"</a>"),
		buildZip(t, "[Content_Types].xml", "", "word/_rels/document.xml.rels", `<a Target="`+testSecret+`"/>`),
		buildZip(t, "[Content_Types].xml", "", "word/document.xml", `<a xmlns:b="`+testSecret+`"/>`),
		buildZip(t, "[Content_Types].xml", "", "xl/sharedStrings.xml", "<si><t>"+testSecret+"</t></si>"),
		buildZip(t, "[Content_Types].xml", "", "xl/sharedStrings.xml", "<si/>"+testSecret),
		buildZip(t, "[Content_Types].xml", "", "word/document.xml", `<a b="" b="`+testSecret+`"/>`),
		buildZip(t, "[Content_Types].xml", "", "word/document.xml", `<a></a `+testSecret+`>`),
		buildZip(t, "[Content_Types].xml", "", "extra.txt", testSecret),
	} {
		m := composeWithFile(t, "f", []byte(data))
		assertReadable(t, m)
		assertContains(t, joinAllText(m), testSecret)
	}
}

func TestLocationIncludesNestedFilePath(t *testing.T) {
	m := composeWithFile(t, "q3.zip", []byte(buildZip(t, "a.csv", "x")))
	assertEqual(t, m.Texts[len(m.Texts)-1], Text{Kind: AttachmentText, Location: `attachment "q3.zip" > "a.csv"`, Content: "x"})
}

func TestReadReportsUnreadableFiles(t *testing.T) {
	small := buildZip(t, "a.txt", testSecret)
	directory := strings.Index(small, "PK\x01\x02")
	patchDirectory := func(offset int, b string) string {
		return small[:directory+offset] + b + small[directory+offset+len(b):]
	}
	deep := small
	for range maxArchiveDepth {
		deep = buildZip(t, "z", deep)
	}
	for _, f := range []fileCase{
		{"program.png", "\x7fELF\x02\x01\x00", "cannot be read"},
		{"old.doc", "\xd0\xcf\x11\xe0\x00", "Office"},
		{"encrypted.pdf", buildPDF(1, "(x)Tj") + "trailer <</Encrypt 9 0 R>>", "encrypted"},
		{"corrupt.pdf", strings.Replace(buildPDF(1, ""), "<<>>", "<</Filter/FlateDecode>>", 1), "damaged"},
		{"a.rtf", `{\rtf1 a}`, "RTF"},
		{"a.asc", "-----BEGIN PGP MESSAGE-----\n", "encrypted"},
		{"wrapped.p7s", "\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x00", "cannot be read"},
		{"locked.zip", patchDirectory(8, "\x01"), "encrypted"},
		{"understated.zip", patchDirectory(24, "\x01"), "damaged"},
		{"method.zip", patchDirectory(10, "\x63"), "unknown way"},
		{"unlisted.zip", small[:directory] + small, "does not list"},
		{"cut.zip", small[:directory], "damaged"},
		{"cut.gz", buildGzip(t, testSecret)[:20], "damaged"},
		{"cut.tar", buildTar(t, "a", testSecret)[:520], "cut short"},
		{"deep.zip", deep, "nested"},
		{"many.zip", small + strings.Repeat("PK\x01\x02", maxArchiveFiles), "files"},
		{"macro.docm", buildZip(t, "[Content_Types].xml", "", "word/vbaProject.bin", "\xd0\xcf\x11\xe0\x00"), "Office"},
	} {
		t.Run(f.name, func(t *testing.T) { assertProblem(t, composeWithFile(t, f.name, []byte(f.data)), f.expected, true) })
	}
}

func measureAllocatedBytes(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestDecompressionBombsHaveBoundedAllocation(t *testing.T) {
	megabyte := strings.Repeat("a", 1<<20)
	small := buildZip(t, "a", megabyte)
	size := strings.Index(small, "PK\x01\x02") + 24
	for _, bomb := range []string{small[:size] + "\x00\x00\x00\x40" + small[size+4:], strings.Repeat(buildGzip(t, megabyte), 200)} {
		if n := measureAllocatedBytes(func() { assertProblem(t, composeWithFile(t, "bomb", []byte(bomb)), "unpack to more", true) }); n > 8<<20 {
			t.Errorf("allocated %d bytes", n)
		}
	}
}

func TestReadAllocationIsBounded(t *testing.T) {
	text := generateText(2 << 20)
	for _, rest := range []string{"\n" + text, quotedPrintableHeader + "\n" + text, buildAttachment("a.png", buildPNG(t)+strings.Repeat("\x00", len(text))), buildAttachment("a.txt", text)} {
		payload := Canonicalize([]byte(testHeader + rest))
		n := measureAllocatedBytes(func() {
			_, err := Read(payload)
			requireNoError(t, err)
		})
		if n > len(payload)*9/4 {
			t.Errorf("allocated %d bytes for %d", n, len(payload))
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, file := range buildReadableFiles(f) {
		f.Add(file.name, []byte(file.data))
	}
	f.Fuzz(func(t *testing.T, name string, data []byte) { composeWithFile(t, name, data) })
}

// Zip checksums prevent FuzzFile from mutating the XML inside a document.
func FuzzOfficeXML(f *testing.F) {
	f.Add(`<si><t>a</t></si><si/>`, `<row><c t="s"><v>0</v></c><![CDATA[b]]><w:vanish/>&amp;</row>`)
	f.Fuzz(func(t *testing.T, table, sheet string) {
		composeWithFile(t, "a", []byte(buildZip(t, "[Content_Types].xml", "", sharedStringsPart, table, "xl/worksheets/a.xml", sheet)))
	})
}
