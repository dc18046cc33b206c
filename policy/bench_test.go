package policy

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/mime"
)

const (
	benchPolicy = "internal_domains: corp.example\ntrusted_recipients: '*@x.example'\n"
	benchRule   = "rules: {name: large-refund, when: 'mail.amounts.exists(a, a.value > 500.0)'}"
	benchHeader = "From: Agent <agent@corp.example>\r\nTo: Kim <kim@x.example>\r\nSubject: Notes from Tuesday\r\n" +
		"Date: Tue, 5 Jan 2027 10:00:00 +0000\r\nMessage-ID: <1@corp.example>\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n"
	plainProse = "Thanks for joining the call on Tuesday. The team has moved the review to 14:30,\r\n" +
		"and the notes from the last meeting are in the shared folder. Order 58213 left\r\n" +
		"the warehouse this morning. Let me know if another time would suit you better.\r\n\r\n"
	nearMissProse = "Feel free to use the key points about access to the token ring. The credit for\r\n" +
		"the offer of help goes to the legal team; in terms of timing we are off on Friday.\r\n\r\n"
)

func newBenchPayload(prose string, size int) []byte {
	return []byte(benchHeader + strings.Repeat(prose, (size-len(benchHeader))/len(prose)))
}

func newBenchFacts(b *testing.B, payload []byte) Facts {
	b.Helper()
	message, err := mime.Read(payload)
	if err != nil {
		b.Fatal(err)
	}
	mails := []mime.Mail{{Envelope: mime.Envelope{From: "agent@corp.example", To: message.To}, Message: message}}
	return Facts{Mails: mails, Content: Scan(mails)}
}

func BenchmarkReadScanEvaluate(b *testing.B) {
	p := mustParsePolicy(b, benchPolicy)
	for _, c := range []struct {
		name    string
		payload []byte
	}{
		{"4KB", newBenchPayload(plainProse, 4<<10)},
		{"4MB", newBenchPayload(plainProse, 4<<20)},
		{"4MB-near-misses", newBenchPayload(nearMissProse, 4<<20)},
	} {
		b.Run(c.name, func(b *testing.B) {
			newBenchFacts(b, c.payload) // initializes the detector tables
			b.SetBytes(int64(len(c.payload)))
			b.ReportAllocs()
			for b.Loop() {
				if v := p.Evaluate(newBenchFacts(b, c.payload)); v.Action != Allow {
					b.Fatalf("%+v", v)
				}
			}
		})
	}
}

func BenchmarkEvaluate(b *testing.B) {
	for _, c := range []struct{ name, policy, prose string }{
		{"allow", benchPolicy, plainProse},
		{"hold", "", plainProse + "We will refund you $90.\r\n"},
		{"CEL", benchPolicy + benchRule, plainProse},
	} {
		b.Run(c.name, func(b *testing.B) {
			p, facts := mustParsePolicy(b, c.policy), newBenchFacts(b, newBenchPayload(c.prose, 4<<10))
			b.ReportAllocs()
			for b.Loop() {
				p.Evaluate(facts)
			}
		})
	}
}

func BenchmarkScanAndEvaluateRequest(b *testing.B) {
	p := mustParsePolicy(b, "allow_hosts: api.example")
	body := []byte(`{"text":"` + strings.Repeat(strings.ReplaceAll(plainProse, "\r\n", `\n`), 8) + `"}`)
	b.ReportAllocs()
	for b.Loop() {
		v := p.EvaluateRequest(RequestFacts{Request: Request{Host: "api.example", Port: 443}, Content: ScanRequest("api.example", "/v1/notes", body)})
		if v.Action != Allow {
			b.Fatalf("%+v", v)
		}
	}
}
