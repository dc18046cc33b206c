package proof

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/ledger/chain"
)

func FuzzProof(f *testing.F) {
	const fixture = "../../cmd/internal/e2e/evidence/testdata/ledgers/format-1/"
	file, _ := os.ReadFile(fixture + "proof.json")
	key, _ := os.ReadFile(fixture + "key")
	parseAndVerify := func(file []byte) (*VerifiedProof, error) {
		p, err := Parse(file)
		if err != nil {
			return nil, err
		}
		return p.Verify(string(key))
	}
	original, err := parseAndVerify(file)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		verified, err := parseAndVerify(file)
		if err != nil {
			return
		}
		verified.BuildTimeline()
		for _, r := range verified.Records {
			if !slices.ContainsFunc(original.Records, func(g chain.Record) bool { return g.ID == r.ID && g.Parent == r.Parent && g.Type == r.Type }) {
				t.Errorf("record %d was forged", r.Seq)
			}
		}
	})
}

func TestTimelineDescribesWireDigest(t *testing.T) {
	payload, other, sendingDetail := chain.Sum([]byte("payload")), chain.Sum([]byte("other")), chain.Sum([]byte("departure"))
	for name, c := range map[string]struct {
		received, wire, detail chain.Digest
		expectedSuffix         string
	}{
		"unchanged":         {received: payload, wire: payload, expectedSuffix: "exactly these bytes."},
		"added header":      {received: payload, wire: other, detail: sendingDetail, expectedSuffix: "DKIM signature, which makes SHA-256 " + other.String() + "."},
		"masked credential": {received: other, wire: other, expectedSuffix: "left as they arrived, with SHA-256 " + other.String() + "."},
	} {
		verified := VerifiedProof{Records: []chain.Record{
			{Type: chain.MessageQueued, ReceivedSHA256: c.received, PayloadSHA256: payload},
			{Type: chain.MessageSending, PayloadSHA256: payload, WireSHA256: c.wire, DetailSHA256: c.detail},
		}}
		if text := verified.BuildTimeline().Entries[2].Text; !strings.HasSuffix(text, c.expectedSuffix) {
			t.Errorf("%s: got %q, expected the suffix %q", name, text, c.expectedSuffix)
		}
	}
}
