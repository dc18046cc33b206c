package mime

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/gif"
	"image/jpeg"
	"strings"
	"testing"
)

// sampleOLEFile has the signature of a pre-2007 Office file and a number in UTF-16.
var sampleOLEFile = "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + strings.Repeat("\x00", 504) + "5\x003\x006\x00-\x002\x002\x00-\x008\x001\x004\x007\x00"

const unknownBinary = "\x28\xb5\x2f\xfd\x04\x58\x01\x02\x00\x93\x11\x07\x05\x80\x00\x03\x9a\x01\x02\x03\x04\x05\x06\x07\x08\x10\x11\x12"

func encodeLittleEndian(values ...uint32) string {
	var data []byte
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, value)
	}
	return string(data)
}

// buildContainerFiles returns one complete file of each type that has a defined end.
func buildContainerFiles(t testing.TB) map[string]string {
	t.Helper()
	var jpegData, gifData bytes.Buffer
	pixels := image.NewGray(image.Rect(0, 0, 16, 16))
	for i := range pixels.Pix {
		pixels.Pix[i] = byte(i * i)
	}
	requireNoError(t, jpeg.Encode(&jpegData, pixels, nil), gif.Encode(&gifData, pixels, nil))
	return map[string]string{
		"png": buildPNG(t), "jpeg": jpegData.String(), "gif": gifData.String(),
		"webp":         "RIFF" + encodeLittleEndian(16) + "WEBPVP8L" + encodeLittleEndian(4, 47),
		"bmp":          "BM" + encodeLittleEndian(30, 0, 26, 12, 1<<16|1, 24<<16|1, 0),
		"ico":          "\x00\x00\x01\x00\x01\x00" + encodeLittleEndian(0x0101, 0, 4, 22, 7),
		"heic":         "\x00\x00\x00\x10ftypheic\x00\x00\x00\x00" + "\x00\x00\x00\x0cmdat\x01\x02\x03\x04",
		"tiff":         "II*\x00" + encodeLittleEndian(8) + "\x02\x00" + encodeLittleEndian(4<<16|273, 1, 38, 4<<16|279, 1, 16, 0) + strings.Repeat("\x01", 16),
		"emf":          encodeLittleEndian(1, 56, 0, 0, 0, 0, 0, 0, 0, 0) + " EMF" + encodeLittleEndian(1<<16, 56, 1),
		"wmf":          "\xd7\xcd\xc6\x9a" + strings.Repeat("\x00", 18) + "\x01\x00\x09\x00\x00\x03" + encodeLittleEndian(12, 0, 0, 3) + "\x00\x00",
		"apple double": "\x00\x05\x16\x07" + strings.Repeat("\x00", 20) + "\x00\x01\x00\x00\x00\x09\x00\x00\x00\x26\x00\x00\x00\x02ab",
		"signature":    "\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\x30\x0b\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\x00\x00",
		"zip":          buildZip(t, "a.txt", "one", "b.txt", "two"),
		"docx":         buildZip(t, "[Content_Types].xml", "<Types/>"),
		"pdf":          buildPDF(1, "(one)Tj"),
	}
}

func TestReadInspectsTrailingData(t *testing.T) {
	for name, data := range buildContainerFiles(t) {
		t.Run(name, func(t *testing.T) {
			for _, padding := range []string{"", "\r\n", strings.Repeat("\x00", 100)} {
				assertReadable(t, composeWithFile(t, "a", []byte(data+padding)))
			}
			for _, suffix := range []string{sampleOLEFile, unknownBinary, unknownBinary + buildZip(t, "a.txt", "one")} {
				if m := composeWithFile(t, "a", []byte(data+suffix)); len(m.Unreadable) == 0 {
					t.Errorf("suffix %.12q: expected a problem", suffix)
				}
			}
			for _, suffix := range []string{"536-22-8147", buildGzip(t, strings.Repeat("536-22-8147 ", 40))} {
				m := composeWithFile(t, "a", []byte(data+suffix))
				assertReadable(t, m)
				assertContains(t, joinAllText(m), "536-22-8147")
			}
		})
	}
}

func TestReadReportsUnparsedBytes(t *testing.T) {
	archive, document := buildZip(t, "theme.xml", testSecret), buildPDF(1, "(one)Tj")
	directory := strings.Index(archive, "PK\x01\x02")
	withGap := archive[:directory] + unknownBinary + archive[directory:len(archive)-6] + encodeLittleEndian(uint32(directory+len(unknownBinary))) + "\x00\x00"
	for name, data := range map[string]string{
		"OLE with a theme":       sampleOLEFile + archive + strings.Repeat("\x00", 300),
		"program with a zip":     "\x7fELF\x02\x01\x00" + archive,
		"gap in a zip":           withGap,
		"OLE with a PDF":         sampleOLEFile + document,
		"binary between PDFs":    document + unknownBinary + "\n" + document,
		"PNG signature only":     "\x89PNG\r\n\x1a\n" + unknownBinary,
		"JPEG signature only":    "\xff\xd8\xff" + unknownBinary,
		"OLE in Finder metadata": "\x00\x00\x00\x01Bud1" + sampleOLEFile,
		"binary after gzip":      buildGzip(t, "one") + unknownBinary,
		"binary after tar":       buildTar(t, "a", "one") + unknownBinary,
	} {
		if m := composeWithFile(t, "a", []byte(data)); len(m.Unreadable) == 0 {
			t.Errorf("%s: expected a problem", name)
		}
	}
	assertContains(t, joinAllText(composeWithFile(t, "a.xls", []byte(sampleOLEFile+archive))), testSecret)
}

func TestCameraTrailersAreReadable(t *testing.T) {
	photo := buildContainerFiles(t)["jpeg"]
	assertReadable(t, composeWithFile(t, "a.jpg", []byte(strings.Repeat(photo, 2*maxArchiveDepth))))
	assertReadable(t, composeWithFile(t, "a.jpg", []byte(photo+"\x00\x00\x01\x0a\x0e\x00\x00\x00Image_UTC_Data1700000000000SEFH\x6b\x00\x00\x00\x18\x00\x00\x00SEFT")))
}

func FuzzExtraData(f *testing.F) {
	for _, data := range buildContainerFiles(f) {
		f.Add([]byte(data + unknownBinary))
		for length := range min(len(data), 64) {
			f.Add([]byte(data[:length]))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) { composeWithFile(t, "a", data) })
}
