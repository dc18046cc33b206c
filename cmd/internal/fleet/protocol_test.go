package fleet

import (
	"bytes"
	"testing"

	"github.com/outseal/outseal/ledger/chain"
)

func FuzzDecodeBatch(f *testing.F) {
	f.Add([]byte("{\"after\":1,\"checkpoint\":\"x\"}\n{\"v\":1}\n{}"))
	f.Add([]byte("{}\n"))
	f.Add(append([]byte("{}"), bytes.Repeat([]byte("\n1"), MaxBatchRecords+1)...))
	f.Fuzz(func(t *testing.T, body []byte) {
		b, err := DecodeBatch(body)
		if err != nil {
			return
		}
		_, lines, _ := bytes.Cut(body, []byte("\n"))
		if len(b.Lines) == 0 || len(b.Lines) > MaxBatchRecords || len(lines) > len(b.Lines)*(chain.MaxRecordBytes+1) {
			t.Fatalf("%d records in %d bytes were accepted", len(b.Lines), len(lines))
		}
		encoded, err := b.Encode()
		if err != nil || !bytes.HasSuffix(encoded, append([]byte("\n"), lines...)) {
			t.Fatalf("the records changed in the round trip: %v", err)
		}
	})
}
