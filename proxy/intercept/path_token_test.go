package intercept_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/ledger/chain"
)

func TestPathTokensAreNotStored(t *testing.T) {
	t.Parallel()
	const token, hexToken, uuidToken = "q8Zr3LmX0vTb7KdW2sYh9NcE", "9f8e7d6c5b4a39281706f5e4d3c2b1a0", "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"
	d := newFixture(t, echoRequest)
	for _, url := range []string{
		"https://hooks.slack.com/services/T0001/B0001/" + token,
		"https://discord.com/api/v10/webhooks/123456789012345678/" + token,
		"https://discordapp.com/api/webhooks/123456789012345678/" + token,
		"https://api.telegram.org/file/bot123456:" + token + "/photo.jpg",
		"https://telegram.site.test/bot123456%3A" + token + "/getMe",
		"https://a.site.test/password-reset/" + hexToken,
		"https://a.site.test/reset/MQ/c3k2xq-" + hexToken + "/",
		"https://a.site.test/invitations/" + uuidToken + "/accept",
		"https://hook.site.test/" + hexToken,
		"https://rpc.site.test/v2/" + token,
		"https://a.site.test/reset/" + hexToken + "%zz",
	} {
		_, err := d.dialProxy().sendPost(url, "", "").reader.ReadString('\n')
		requireNoError(t, err)
	}
	var stored string
	for _, recordType := range []chain.Type{chain.RequestSending, chain.RequestRefused, chain.InputRejected} {
		_, details := d.readSyncedRecords(recordType)
		stored += details
	}
	for _, secret := range []string{token, hexToken, uuidToken} {
		if strings.Contains(stored, secret) {
			t.Errorf("token %s is stored in:\n%s", secret, stored)
		}
	}
	for _, path := range []string{
		"/repos/corp/auth/commits/" + hexToken + "01234567", "/v1/orders/" + uuidToken, "/drive/v3/files/" + token,
		"/v1/batch/msg_" + token, "/wiki/Q3-2026-Planning-Notes-For-Sales", "/auth/login", "/webhooks/12345/deliveries",
	} {
		d.dialProxy().sendPost("https://a.site.test"+path, "", "").expectResponse(200)
		d.waitForRecord(chain.RequestSending, "https://a.site.test"+path)
	}
}
