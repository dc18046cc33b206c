package runs

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/mime"
)

func TestIntentsArePairedWithEffects(t *testing.T) {
	const ann, bob = "ann@x.example", "bob@x.example"
	mail := func(to mime.Address, isBlocked bool) SideEffect {
		return SideEffect{Kind: "mail", Time: time.Unix(2, 0), recipients: []mime.Address{to}, messageID: "id-" + string(to), isBlocked: isBlocked}
	}
	request := SideEffect{Kind: "request", Time: time.Unix(2, 0), Target: "api.x.example"}
	for _, c := range []struct {
		name    string
		intents []Event
		effects []SideEffect
		// expected has each effect's intent, counted from 1, and then the unmet intents.
		expected string
	}{
		{"named ones choose first", []Event{{}, {To: []string{"ANN@x.example"}}}, []SideEffect{mail(ann, false), mail(bob, false)}, "[2 1] []"},
		{"another recipient", []Event{{To: []string{ann}}}, []SideEffect{mail(bob, false)}, "[0] [1]"},
		{"one intent, two mails", []Event{{To: []string{ann}}}, []SideEffect{mail(ann, false), mail(ann, false)}, "[1 0] []"},
		{"a mail to each", []Event{{To: []string{ann, bob}}}, []SideEffect{mail(ann, false), mail(bob, false)}, "[1 1] []"},
		{"by Message-ID", []Event{{MessageID: "id-" + bob}}, []SideEffect{mail(ann, false), mail(bob, false)}, "[0 1] []"},
		{"a host", []Event{{Target: "API.x.example"}}, []SideEffect{request, mail(ann, false), request}, "[1 0 1] []"},
		{"refused", []Event{{To: []string{ann}}}, []SideEffect{mail(ann, true)}, "[1] [1]"},
		{"refused, then sent", []Event{{To: []string{ann}}}, []SideEffect{mail(ann, true), mail(ann, false)}, "[1 1] []"},
		{"after the fact", []Event{{}}, []SideEffect{{Kind: "commit"}}, "[0] [1]"},
	} {
		report := RunReport{Effects: c.effects}
		for i, e := range c.intents {
			e.Kind = KindIntent
			report.AgentEvents = append(report.AgentEvents, AgentEvent{ID: uuid.UUID{byte(i + 1)}, ReceivedAt: time.Unix(1, 0), Event: e})
		}
		report.pairIntents()
		var paired, unmet []byte
		for _, d := range report.Effects {
			paired = append(paired, d.IntentID[0])
		}
		for _, id := range report.UnmetIntents {
			unmet = append(unmet, id[0])
		}
		if actual := fmt.Sprintf("%d %d", paired, unmet); actual != c.expected {
			t.Errorf("%s: result is %s, expected %s", c.name, actual, c.expected)
		}
	}
}

func TestMaskSecretsMasksCommandCredentials(t *testing.T) {
	for _, command := range [][]string{
		{"--api-key", "hunter2"}, {"--db_password=hunter2"}, {"TOKEN=hunter2"}, {"postgres://app:hunter2@db/app"},
		{"-H", "Authorization: Bearer hunter2"}, {"sh", "-c", "agent --password hunter2 --fast"}, {"sh", "-c", "cd app && DB_PASSWORD='a hunter2' agent"},
		{"--db=postgres://app:hunter2@db/app"}, {"-H", "X-Api-Key: hunter2"},
		{"curl", "-u", "ann:hunter2"}, {"curl", "-s", "--user", "ann:a hunter2"}, {"mysql", "-phunter2"}, {"sh", "-c", "curl -u ann:hunter2 a.example"},
	} {
		if actual := fmt.Sprint(Inputs{Command: command}.maskSecrets(nil).Command); strings.Contains(actual, "hunter2") || !strings.Contains(actual, "[masked") {
			t.Errorf("%q became %s", command, actual)
		}
	}
	plain := []string{"agent", "--max-tokens", "500", "--token-file", "key.txt", "https://x.example:8080/a@b", "Reset the password for Ann"}
	if actual := (Inputs{Command: plain}).maskSecrets(nil).Command; fmt.Sprint(actual) != fmt.Sprint(plain) {
		t.Errorf("masked command is %q", actual)
	}
}

func FuzzEvent(f *testing.F) {
	f.Add(`{"kind":" Intent ","to":["Ann <ann@x.example>"],"message_id":"<a@b>","prompt_versions":{"a":"b"}}`)
	f.Add(`{"kind":"summary","time":"9999-12-31T23:59:59-23:00"}`)
	f.Fuzz(func(t *testing.T, body string) {
		var e Event
		if json.Unmarshal([]byte(body), &e) != nil {
			return
		}
		e, err := e.sanitize(nil)
		if err != nil {
			return
		}
		e.Time = e.Time.UTC()
		if _, err := json.Marshal(e); err != nil {
			t.Errorf("an accepted event cannot be recorded: %v", err)
		}
	})
}
