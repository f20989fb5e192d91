#include "util/units.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static double apply_exponent(const char **text, double number)
{
	const char *p = *text + 1;
	bool negative;
	int exponent = 0;

	if (**text != 'e' && **text != 'E')
		return number;
	negative = *p == '-';
	p += *p == '-' || *p == '+';
	for (; is_digit(*p) && exponent < 100; *text = ++p)
		exponent = exponent * 10 + (*p - '0');
	while (exponent-- > 0)
		number = negative ? number / 10 : number * 10;
	return number;
}

/* strtod would follow the locale of the program that we live in. */
static bool parse_decimal(const char **text, double *number)
{
	const char *p = *text + (**text == '+');
	double digits = 0, divisor = 1;
	bool any = false;

	for (; is_digit(*p); p++, any = true)
		digits = digits * 10 + (*p - '0');
	if (*p == '.') {
		for (p++; is_digit(*p); p++, any = true) {
			digits = digits * 10 + (*p - '0');
			divisor *= 10;
		}
	}
	*number = apply_exponent(&p, digits / divisor);
	*text = p;
	return any && *number < 1e100;
}

bool vb_parse_quantity(const char *text, const struct vb_unit *units, double *value)
{
	double number;

	text += strspn(text, BLANKS);
	if (!parse_decimal(&text, &number))
		return false;
	text += strspn(text, BLANKS);
	for (; units->name; units++) {
		size_t length = strlen(units->name);

		if (strncasecmp(text, units->name, length) == 0 &&
		    text[length + strspn(text + length, BLANKS)] == '\0') {
			*value = number * units->scale;
			return true;
		}
	}
	return false;
}

bool vb_parse_duration(const char *text, vb_time *duration)
{
	static const struct vb_unit bare[] = { { "", 1 }, { NULL, 0 } };
	static const struct vb_unit units[] = {
		{ "ns", 1 },
		{ "nsec", 1 },
		{ "us", 1e3 },
		{ "usec", 1e3 },
		{ "\u00b5s", 1e3 },
		{ "\u03bcs", 1e3 },
		{ "microseconds", 1e3 },
		{ "ms", 1e6 },
		{ "msec", 1e6 },
		{ "milliseconds", 1e6 },
		{ "s", 1e9 },
		{ "sec", 1e9 },
		{ "secs", 1e9 },
		{ "second", 1e9 },
		{ "seconds", 1e9 },
		{ "m", 60e9 },
		{ "min", 60e9 },
		{ "minute", 60e9 },
		{ "minutes", 60e9 },
		{ "h", 3600e9 },
		{ "hour", 3600e9 },
		{ "hours", 3600e9 },
		{ NULL, 0 },
	};
	double value;

	if (vb_parse_quantity(text, bare, &value) ? value != 0
						  : !vb_parse_quantity(text, units, &value))
		return false;
	if (value > 1e18)
		return false;
	*duration = (vb_time)(value + 0.5);
	return true;
}

struct vb_duration_text vb_format_duration(vb_time duration)
{
	static const char *const names[] = { "ns", "us", "ms", "s" };
	struct vb_duration_text out;
	double value = (double)duration;
	size_t unit = 0;

	for (; value >= 999.5 && unit + 1 < VB_LEN(names); unit++)
		value /= 1000;
	snprintf(out.text, sizeof(out.text), "%.*g %s", value < 999.5 ? 3 : 10, value, names[unit]);
	return out;
}
