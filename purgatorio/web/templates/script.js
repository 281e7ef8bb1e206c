// The pages work without this, so it is what shows the buttons.
for (const button of document.querySelectorAll(".command button")) {
  const code = button.nextElementSibling;
  button.hidden = false;
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    // Plain http has no navigator.clipboard.
    await (navigator.clipboard?.writeText(code.textContent) ?? document.execCommand("copy"));
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

// Other forges' links have fragments that name no element here: #L3-L5, and #Install.
function followFragment() {
  if (!location.hash || document.querySelector(":target")) return;
  const lines = location.hash.match(/^#L(\d+)-L?(\d+)$/);
  const heading = "md-" + decodeURIComponent(location.hash.slice(1)).toLowerCase();
  if (lines && document.querySelector(".source")) {
    location.replace(`?lines=${lines[1]}-${lines[2]}#L${lines[1]}`);
  } else {
    document.getElementById(heading)?.scrollIntoView();
  }
}
followFragment();
onhashchange = followFragment;
