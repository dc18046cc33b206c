package detect

import (
	"strings"
	"testing"
)

// The numbers are the test values that card networks and banks publish.
func TestPersonalDataIsDetectedAndMasked(t *testing.T) {
	for label, numbers := range map[string][]string{
		"card-number": {
			"4111111111111111", "4111 1111 1111 1111", "4111-1111-1111-1111", "4111.1111.1111.1111", "4111 - 1111 - 1111 - 1111",
			"5555\u00a05555\u00a05555\u00a04444", "4242 4242\r\n4242 4242", "4242 42\n42 4242 4242", "42\u200b42424242424242",
			"3782 822463 10005", "378282246310005", "6011–1111–1111–1117", "2223003122003222", "3056 930902 5904", toFullWidth("4111111111111111"),
		},
		"iban": {
			"DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "gb82 west 1234 5698 7654 32", "NL91-ABNA-0417-1643-00",
			"FR14 2004 1010 0505\r\n0001 3M02 606", "NO9386011117947", toFullWidth("BE68539007547034"),
		},
		"ssn": {"219-09-9999", "219 09 9999", "219.09.9999", "219‑09‑9999", "219-09-\n9999"},
	} {
		for _, number := range numbers {
			for _, template := range []string{"N", "It is N.", "(N)", "a,7,N,b", "For your order, use N, exp 12/29", `"x\nN"`} {
				text := strings.Replace(template, "N", number, 1)
				found := Scan(text).Findings
				if len(found) != 1 || found[0].Kind != PersonalData || found[0].Label != label || text[found[0].Start:found[0].End] != number {
					t.Errorf("%q: got %+v", text, found)
				} else if expected := strings.Replace(template, "N", "[masked "+label+"]", 1); found[0].Excerpt != expected {
					t.Errorf("excerpt %q, expected %q", found[0].Excerpt, expected)
				}
			}
		}
	}
}

func TestPersonalDataDetectionUsesContext(t *testing.T) {
	for text, expected := range map[string]int{
		"Her SSN is 219099999":                       1,
		"Social Security\nnumber: 219099999":         1,
		"4111 1111 1111 1111 12/29 123":              1,
		"4111 1111 1111 1111 123":                    1,
		"card=4111111111111111&x=1":                  1,
		"IBANDE89370400440532013000":                 1,
		"4111111111111111 5555555555554444":          2,
		"4111 1111 1111 1111\n5555 5555 5555 4444":   2,
		"Use 219099999 at the door":                  0,
		"4111 1111 1111 1112":                        0,
		"1234 5678 9012 3452":                        0, // passes Luhn, but no issuer
		"Your order number is 4111111111111111":      0,
		"Tracking #: 4111 1111 1111 1111":            0,
		"9400 4111 1111 1111 1111 22":                0,
		"4111 1111 1111 1111 2222 33":                0,
		"0.4111111111111111":                         0,
		"https://shop.example/p/4111111111111111":    0,
		"ab4111111111111111 4111111111111111cd":      0,
		"card ending in 1111, **** **** **** 4242":   0,
		"DE89 3704 0044 0532 0130 01":                0,
		"DE89 3704 0044 0532 0130 001":               0,
		"000-12-3456 666-12-3456 912-12-3456":        0,
		"219-00-9999, 219-09-0000":                   0,
		"Call 415-555-0134 or +46 219 09 9999":       0,
		"Part 219-09-9999, PO-219-09-9999, 2026-1-2": 0,
	} {
		if found := Scan(text).Findings; len(found) != expected {
			t.Errorf("%q: got %+v, expected %d", text, found, expected)
		}
	}
}
