# shellcheck shell=bash
# Bash completion for verbena. It reads commands and options from --help, so it is always current.

_verbena_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]#=}")
}

_verbena_offer_files() {
	compopt -o filenames 2>/dev/null
	_verbena_offer "$1"
}

# _verbena_value OPTION HELP: completes its value. Fails if the option takes none.
_verbena_value() {
	local pattern="(^|[[:space:]])$1[ =]([^][:space:]]+)" value
	[[ $1 == --* && $2 =~ $pattern ]] || return 1
	value=${BASH_REMATCH[2]}
	# The choices may be spelled out instead, as in "--rw PATTERN  read (default), write or both".
	pattern="$1 [A-Z]+  +(([a-z]+( \\([a-z ]+\\))?, )+[a-z]+ or [a-z]+)"
	if [[ $2 =~ $pattern ]]; then
		value=$(sed -E 's/ \([a-z ]+\)//; s/, | or /|/g' <<<"${BASH_REMATCH[1]}")
	fi
	case $value in
	*'|'*) _verbena_offer -W "${value//|/ }" ;;
	FILE* | PATH*) _verbena_offer_files -f ;;
	DIR*) _verbena_offer_files -d ;;
	HOST) _verbena_offer -A hostname ;;
	IF) _verbena_offer -W "$(command ls /sys/class/net 2>/dev/null)" ;;
	esac
}

# _verbena_program HELP FIRST: completes a program, at or after word FIRST. Fails among the options.
_verbena_program() {
	local i word
	for ((i = $2; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		[[ $word != -- ]] || { ((++i)) && break; }
		[[ $word == -* ]] || break
		[[ ${COMP_WORDS[i + 1]} != = ]] || ((++i))
		[[ ! $1 =~ \ \ $word\ [^\ ] ]] || ((++i))
	done
	((i <= COMP_CWORD)) && [[ ${COMP_WORDS[i]} != -* ]] || return 1
	if declare -F _command_offset >/dev/null; then
		_command_offset "$i"
	elif ((i == COMP_CWORD)); then
		_verbena_offer -c
	else
		_verbena_offer_files -f
	fi
}

# _verbena_options HELP: those that begin a line, and those of the fault that is being typed.
_verbena_options() {
	sed -nE -e 's/^ +(-([^ ]| [^ ])*).*/\1/p' -e "/^  ${COMP_WORDS[2]//[^a-z-]/} .*\\[--/p" <<<"$1" |
		grep -oE -- '--[a-z][a-z-]*'
}

# _verbena_faults HELP: the faults, which the help of `verbena fault` shows by example.
_verbena_faults() {
	sed -E '/^  [a-z]/!d; s/^  //; s/   .*//; s/, /\n/g' <<<"$1" | cut -d' ' -f1
}

_verbena() {
	local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
	local command=("${1/#\~/$HOME}") help names
	COMPREPLY=()

	((COMP_CWORD < 2)) || command+=("${COMP_WORDS[1]}")
	help=$("${command[@]}" --help 2>/dev/null)
	[[ ${command[1]:-} != help ]] || help=$("${command[0]}" --help 2>/dev/null)
	names=$(sed -nE -e '/^Usage: [a-z ]* COMMAND /,$s/^  ([a-z][a-z-]*)  .*/\1/p' \
		-e 's/^(Usage:| {6}) verbena [a-z]+ \[?([a-z][a-z|-]*).*/\2/p' <<<"$help" | tr '|' '\n')
	[[ ${command[1]:-} != fault ]] || names+=$'\n'$(_verbena_faults "$help")
	if ((COMP_CWORD > 2)) && grep -qxF -- "${COMP_WORDS[2]}" <<<"$names"; then
		help=$("${command[@]}" "${COMP_WORDS[2]}" --help 2>/dev/null)
	fi

	case ${command[1]:-},$COMP_CWORD,$current in
	run,* | cluster,*) _verbena_program "$help" 2 && return 0 ;;
	on,2,-*) ;;
	on,2,*) _verbena_offer -A hostname && return 0 ;;
	on,*) _verbena_program "$help" 3 && return 0 ;;
	esac
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
	if _verbena_value "$previous" "$help"; then
		return 0
	elif [[ $current == -* ]]; then
		_verbena_offer -W "$(_verbena_options "$help")"
	elif ((COMP_CWORD <= 2)) && [[ $names ]]; then
		_verbena_offer -W "$names"
	else
		_verbena_offer_files -f
	fi
}

complete -F _verbena verbena
