package mime_test

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/outseal/outseal/mime"
)

func FuzzScanUpload(f *testing.F) {
	f.Add([]byte("--b\r\n\r\nPK\x03\x04\r\n--b--\r\n"))
	f.Add([]byte(`{"a":"H4sIAAAAAAAAA0sEAEO+t+gBAAAA","b":"UEsDB\/\n"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_ = mime.ScanUpload("multipart/form-data; boundary=b", body, func(text string) {
			if !utf8.ValidString(text) {
				t.Errorf("the text %q is not valid UTF-8", text)
			}
		})
	})
}

func TestScanUploadDecompressesTarballs(t *testing.T) {
	// Each value is the output of the named command for a tar archive with one text file.
	for command, encoded := range map[string]string{
		"bzip2": "QlpoOTFBWSZTWfAXUsMAAG/bgMrQQAF9gAAIYgoeQAgIIABUMqfqgyDTI9Q0bUEkoyZMmQDQH3ci5CCLkIRPrOJWeMECGBpNBcVeJzCGRCjw1JNCCQ5lU1KmXmKem42cPjZ9I7kkD8XckU4UJDwF1LDA",
		"xz":    "/Td6WFoAAATm1rRGAgAhARYAAAB0L+Wj4Cf/AGddADCLiofEDvKXpPh1PcWp7dmXqZi4GdRZjthIqK4A53HON97luyNE1NEG2X94ddj0slOqk7DKX2S6jTW3OgDXosNmoK8yAgY9lB5BrPPxp8FN5mh8EsgRmsaibBrPz+j1f9e6lc0qVQAAAHTf9gDqJ85vAAGDAYBQAACQA/TnscRn+wIAAAAABFla",
		"zstd":  "KLUv/QRYpQIANANhLnR4dAAwMDAwNjQ0MDAwMDAzMgAAMDA2NzIxACAwAHVzdGFyADBtYXJrZXIgdGV4dAoLAFAFeACBGUqryAYBCog3pAaA5AADaDXAsXKZnUARZ5sKYw==",
	} {
		data, _ := base64.StdEncoding.DecodeString(encoded)
		for _, body := range []string{string(data), `{"file":"` + encoded + `"}`} {
			var actual string
			err := mime.ScanUpload("", []byte(body), func(text string) { actual += text })
			if err != nil || !strings.Contains(actual, "marker marker marker text") {
				t.Errorf("%s: text %q, error %v", command, actual, err)
			}
		}
	}
}

func TestScanUploadLimitsCompressionWindow(t *testing.T) {
	for _, encoded := range []string{"KLUv/QCgCQAAYQ==", "/Td6WFoAAATm1rRGAgAhAR0AAAB1qOR0AQAAYQAAAAAFK2Uud4QCMwABGQGlLIHMH7bzfQEAAAAABFla"} {
		err := mime.ScanUpload("", []byte(encoded), func(string) {})
		if _, ok := errors.AsType[*mime.UploadLimitError](err); !ok {
			t.Errorf("%s: error %v, expected an UploadLimitError", encoded, err)
		}
	}
}
