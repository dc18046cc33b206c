package detect

import "strings"

var cardIssuerRanges = []struct{ firstPrefix, lastPrefix, minLength, maxLength int }{
	{4000, 4999, 13, 13}, {4000, 4999, 16, 16}, {4000, 4999, 19, 19}, // Visa
	{5100, 5599, 16, 16}, {2221, 2720, 16, 16}, // Mastercard
	{3400, 3499, 15, 15}, {3700, 3799, 15, 15}, // American Express
	{6011, 6011, 16, 19}, {6440, 6599, 16, 19}, // Discover
	{3000, 3059, 14, 16}, {3600, 3699, 14, 16}, {3800, 3999, 14, 16}, // Diners Club
	{3528, 3589, 16, 19},                                                                                         // JCB
	{6200, 6299, 16, 19},                                                                                         // UnionPay
	{2200, 2204, 16, 19},                                                                                         // Mir
	{5018, 5018, 16, 19}, {5020, 5020, 16, 19}, {5038, 5038, 16, 19}, {6304, 6304, 16, 19}, {6759, 6763, 16, 19}, // Maestro
}

func hasKnownIssuer(digits []byte) bool {
	prefix := 0
	for _, c := range digits[:4] {
		prefix = prefix*10 + int(c-'0')
	}
	for _, issuer := range cardIssuerRanges {
		if prefix >= issuer.firstPrefix && prefix <= issuer.lastPrefix && len(digits) >= issuer.minLength && len(digits) <= issuer.maxLength {
			return true
		}
	}
	return false
}

func passesLuhnCheck(digits []byte) bool {
	doubled := [10]int{0, 2, 4, 6, 8, 1, 3, 5, 7, 9}
	sum := 0
	for i, c := range digits {
		if (len(digits)-i)%2 == 0 {
			sum += doubled[c-'0']
		} else {
			sum += int(c - '0')
		}
	}
	return sum%10 == 0
}

var ibanLengths = func() (lengths [32][32]uint8) {
	for entry := range strings.FieldsSeq(`
		AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 DO28
		EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26
		IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28
		NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25
		SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 YE30`) {
		lengths[entry[0]&31][entry[1]&31] = (entry[2]-'0')*10 + entry[3] - '0'
	}
	return lengths
}()

// matchIBAN returns the IBAN whose check digits start at text[i] (ISO 13616).
func matchIBAN(text string, i int) (span, bool) {
	if i >= 3 && isAlnum(text[i-3]) && isAlnum(text[i-2]) && isAlnum(text[i-1]) && !isAfterIBANLabel(text, i-2) {
		return span{}, false
	}
	second, at := readPreviousVisibleChar(text, i)
	first, start := readPreviousVisibleChar(text, at)
	length := int(ibanLengths[first&31][second&31])
	if !isLetter(first) || length == 0 {
		return span{}, false
	}
	iban, digits := append(make([]byte, 0, 34), first, second), 0
	for gap := 0; len(iban) < length; {
		if i == len(text) {
			return span{}, false
		}
		var c byte
		c, i = readUnwrappedChar(text, i)
		switch {
		case isDigit(c):
			iban, gap, digits = append(iban, c), 0, digits+1
		case isLetter(c) && len(iban) >= 4:
			iban, gap = append(iban, c), 0
		case (c == ' ' || c == '-' || c == '.') && gap < 3:
			gap++
		case c != foldedInvisible:
			return span{}, false
		}
	}
	after, _ := readVisibleChar(text, i)
	// Without the digit count check, 1 in 97 phrases after "AT12" would pass the checksum.
	return span{start, i, "iban"}, !isAlnum(after) && digits*2 >= length && computeMod97(computeMod97(0, iban[4:]), iban[:4]) == 1
}

func isAfterIBANLabel(text string, i int) bool {
	return i >= 4 && text[i-1]|0x20 == 'n' && (text[i-2] == '\\' || strings.EqualFold(text[i-4:i], "iban"))
}

func computeMod97(remainder int, chars []byte) int {
	for _, c := range chars {
		if isDigit(c) {
			remainder = (remainder*10 + int(c-'0')) % 97
		} else {
			remainder = (remainder*100 + int(c&31) + 9) % 97
		}
	}
	return remainder
}
