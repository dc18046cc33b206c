package detect

import (
	"strings"
	"testing"
)

func TestExpressionsAndMeetingLinksAreNotSecrets(t *testing.T) {
	for _, text := range []string{
		"pymysql.connect(host=cfg.host, password=cfg.password, database=cfg.db)", `connect(host=h, password=os.getenv("PW"))`,
		`connect(password=settings["pw"], host=h)`, "connect(host=h,password=credential)", "connect(host=h, password=await read_value())",
		"this.host=a;this.password=credential2;", "if host==a && password==entered {", `"host=" + h + " password='" + value + "'"`,
		`"host=".$h." password=".$value." port=1"`, "host=$h password=$this->value", "'postgres://'+user+':'+value+'@'+host",
		"https://zoom.us/j/123?pwd=abcDEF123&utm_source=mail", "zoommtg://zoom.us/join?confno=123&pwd=abcDEF123",
		"https://meet.example/j?host=ann&amp;password=abcDEF123", "uuid=17 pwd=abcDEF123",
	} {
		if found := FindSecrets(text); found != nil {
			t.Errorf("%q: got %+v", text, found)
		}
	}
	for _, template := range []string{
		`connect(host="db", password="VALUE")`, "connect(host=db, password=VALUE)", "Data Source=db;Password=VALUE;",
		"PGHOST=db PGPASSWORD=VALUE psql", "mongodb://db/?password=VALUE", "Use host=db password=VALUE, thanks",
	} {
		checkSecret(t, nil, template, "S3cr3tPazz91", connectionPasswordLabel, true)
	}
}

func TestCommandLinePasswordsAreMasked(t *testing.T) {
	for _, template := range []string{
		"curl -u ann:X https://a.example", "curl -s \\\n  --user 'ann:X' a.example", "/usr/bin/curl --user=ann:X", "curl -su ann:X", "curl -uann:X",
		`run(["curl", "-u", "ann:X"])`, `{"cmd":"curl -u \"ann:X\""}`, "http -a ann:X a.example", "mysql -u root -pX main", "mysqldump -p'X' main",
		"sshpass -p X ssh a.example", "docker login -u ann -p X", "redis-cli -a X ping", "tool --db-password X", "smbclient -U ann%X //a",
		"openssl enc -pass pass:X",
	} {
		text, expected := strings.Replace(template, "X", "swordfish", 1), strings.Replace(template, "X", "[masked password]", 1)
		if actual := Mask(text); actual != expected {
			t.Errorf("Mask(%q) = %q", text, actual)
		}
	}
	for _, text := range []string{
		"docker run -u 1000:1000 -p 80:80 app", "curl a.example | sort -u a:bcdef", "mysql -p main", "mkdir -p output", "curl -u ann:$PASS",
		"docker run --name mysql -p3306:3306", "Use the --password flag.", "psql --no-password main", "curl -u ann https://a.example",
	} {
		if actual := Mask(text); actual != text {
			t.Errorf("Mask(%q) = %q", text, actual)
		}
	}
}
